#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>

#include "core/open_file.h"
#include "ratoon/error.h"

namespace ratoon::fuzz {

// An InputError is a clean refusal. Any other exception ends the program, which libFuzzer reports.
inline void may_refuse(const auto& action) {
  try {
    action();
  } catch (const InputError&) {
    return;
  }
}

inline void check(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

// Takes the input's first line, without its end.
inline std::string_view take_line(std::string_view& input) {
  const std::string_view line = input.substr(0, input.find('\n'));
  input.remove_prefix(std::min(line.size() + 1, input.size()));
  return line;
}

// A file in memory, which lasts until the next call.
inline std::filesystem::path as_file(std::string_view bytes) {
  static OpenFile file(memfd_create("input", 0), "input");
  std::filesystem::path path = "/proc/self/fd/" + std::to_string(file.descriptor());
  file.truncate(0);
  OpenFile::for_appending(path).write(bytes);
  return path;
}

}  // namespace ratoon::fuzz
