#include "cli/output.h"

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "core/error.h"

namespace ratoon {
namespace {

bool write_to(std::FILE* stream, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
}

}  // namespace

void print(std::string_view text) {
  if (!write_to(stdout, text)) {
    fail<Error>("standard output: cannot be written: {}", std::generic_category().message(errno));
  }
}

void note(std::string_view text) { write_to(stderr, text); }

// In parts, because there may be no memory left to join them.
void report(std::string_view problem) {
  note("ratoon: ");
  note(problem);
  note("\n");
}

}  // namespace ratoon
