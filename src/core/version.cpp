#include "ratoon/version.h"

namespace ratoon {

std::string_view version() { return RATOON_VERSION; }

}  // namespace ratoon
