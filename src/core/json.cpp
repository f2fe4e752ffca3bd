#include "core/json.h"

#include "core/error.h"
#include "core/files.h"

namespace ratoon {

Json parse_json(std::string_view text, std::string_view source) {
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    fail("{}: {}", source, error.what());
  }
}

Json read_json(const std::filesystem::path& path) { return parse_json(read_text(path), path.string()); }

}  // namespace ratoon
