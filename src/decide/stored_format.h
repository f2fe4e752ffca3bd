#pragma once

#include <string>
#include <vector>

#include "text/field.h"

namespace ratoon {

// Throws InputError unless the file is an object whose "format" is this, in a "version" that can be read.
void check_stored_format(const Json& file, const Field& root, std::string_view format, int newest_version);

// The array of strings that an object must have under this key.
std::vector<std::string> strings_at(const Json& json, const Field& field, const std::string& key);

}  // namespace ratoon
