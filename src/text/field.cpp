#include "text/field.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "core/files.h"
#include "text/blank.h"

namespace ratoon {
namespace {

bool is_plain_key(std::string_view key) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
  return !key.empty() && std::ranges::all_of(key, is_plain);
}

}  // namespace

Field Field::operator[](std::string_view key) const {
  Field field = *this;
  if (!path_.empty()) field.path_ += '.';
  field.path_ += is_plain_key(key) ? std::string(key) : excerpt(key);
  return field;
}

Field Field::operator[](std::size_t index) const {
  Field field = *this;
  field.path_ += fmt::format("[{}]", index);
  return field;
}

void Field::require_object(const Json& value) const {
  if (!value.is_object()) reject("must be an object, got {}", excerpt(value));
}

void Field::require_object(const Json& value, std::initializer_list<std::string_view> keys) const {
  require_object(value);
  for (const auto& [key, ignored] : value.items()) {
    if (std::ranges::find(keys, key) == keys.end()) {
      reject("unknown key {}; the keys are {}", excerpt(key), fmt::join(keys, ", "));
    }
  }
}

const Json& Field::member(const Json& object, const std::string& key) const {
  const auto found = object.find(key);
  if (found == object.end()) (*this)[key].reject("is required");
  return *found;
}

const std::string& Field::string(const Json& value) const {
  if (!value.is_string()) reject("must be a string, got {}", excerpt(value));
  return value.get_ref<const std::string&>();
}

void Field::require_utf8(std::string_view text) const { ratoon::require_utf8(text, name()); }

void Field::require_text(std::string_view text) const {
  require_utf8(text);
  if (is_blank(text)) reject("must not be blank, got {}", excerpt(text));
}

std::string excerpt(const Json& value) {
  std::string text = value.dump(-1, ' ', false, Json::error_handler_t::replace);
  std::size_t length = 60;
  if (text.size() <= length) return text;
  while ((text[length] & 0xc0) == 0x80) --length;  // back to the start of a character
  return text.substr(0, length) + "...";
}

}  // namespace ratoon
