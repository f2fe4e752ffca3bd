#pragma once

#include <filesystem>

namespace ratoon::test {

// Reference data beside the checkout, which holds the build. It may be absent.
inline std::filesystem::path shared_data() {
  std::filesystem::path folder = std::filesystem::read_symlink("/proc/self/exe");
  while (folder.has_relative_path() && !exists(folder / "shared/models")) folder = folder.parent_path();
  return folder / "shared";
}

}  // namespace ratoon::test
