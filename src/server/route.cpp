#include "server/route.h"

namespace ratoon {

Failure Failure::current() {
  try {
    throw;
  } catch (const ContextOverflow& error) {
    return {400, error.what(), &error};
  } catch (const InputError& error) {
    return {400, error.what()};
  } catch (const CapacityError& error) {
    return {429, error.what()};
  } catch (const Cancelled&) {
    return {503, "the server is shutting down"};
  } catch (const std::exception& error) {
    return {500, error.what()};
  }
}

}  // namespace ratoon
