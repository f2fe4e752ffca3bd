#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>

namespace ratoon {

// Keys keep their order, so finding one takes time linear in the object's size.
using Json = nlohmann::ordered_json;

// Strict JSON: a duplicate key or deep nesting is an InputError too. Messages start with `source`.
Json parse_json(std::string_view text, std::string_view source);

// parse_json of read_text.
Json read_json(const std::filesystem::path& path);

}  // namespace ratoon
