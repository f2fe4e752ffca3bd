#include "decide/stored_format.h"

namespace ratoon {

void check_stored_format(const Json& file, const Field& root, std::string_view format, int newest_version) {
  if (!file.is_object() || file.value("format", Json()) != format) {
    root.reject(R"(is another kind of file: its "format" must be "{}")", format);
  }
  const Json& version = root.member(file, "version");
  if (!version.is_number_integer() || version < 1) {
    root["version"].reject("must be a positive integer, got {}", excerpt(version));
  }
  if (version > newest_version) {
    root.reject("has version {}, and this program reads up to {}; use a newer Ratoon", excerpt(version),
                newest_version);
  }
}

std::vector<std::string> strings_at(const Json& json, const Field& field, const std::string& key) {
  const Json& list = field.member(json, key);
  if (!list.is_array()) field[key].reject("must be an array, got {}", excerpt(list));
  std::vector<std::string> strings;
  for (const Json& entry : list) strings.push_back(field[key][strings.size()].string(entry));
  return strings;
}

}  // namespace ratoon
