// XGrammar's hooks for logging. Its warnings may quote a request, so they are dropped.
#include <stdexcept>
#include <string>

namespace xgrammar {

// NOLINTBEGIN(readability-identifier-naming): XGrammar names these
[[noreturn]] void LogFatalImpl(const std::string&, int, const std::string& message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string&, int, int, const std::string&) {}
// NOLINTEND(readability-identifier-naming)

}  // namespace xgrammar
