#include "core/files.h"

#include <fstream>
#include <sstream>

#include "core/error.h"

namespace ratoon {

std::string read_bytes(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("{}: cannot be read", path.string());
  return (std::ostringstream() << file.rdbuf()).str();
}

std::string read_text(const std::filesystem::path& path) { return read_bytes(path); }

}  // namespace ratoon
