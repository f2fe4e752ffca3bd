#include "text/argument_types.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "text/reply_tags.h"

namespace ratoon {
namespace {

// References may form cycles, so a walk visits no more schemas than this.
constexpr int kMaxVisits = 256;
// The library's own parser allows a repeated key, but takes quadratic time and limits no depth.
constexpr std::size_t kMaxLenientBytes = 65536;
constexpr int kMaxLenientDepth = 64;

const Json* member(const Json* object, const std::string& key) {
  if (object == nullptr) return nullptr;
  const auto found = object->find(key);
  return found == object->end() ? nullptr : &*found;
}

std::span<const Json> list(const Json& schema, const std::string& key) {
  const Json* found = member(&schema, key);
  if (found == nullptr || !found->is_array()) return {};
  return found->get_ref<const Json::array_t&>();
}

// What the schema's $ref points to within `root`, if anything.
const Json* referent(const Json& schema, const Json& root) {
  const Json* reference = member(&schema, "$ref");
  if (reference == nullptr || !reference->is_string()) return nullptr;
  const auto& path = reference->get_ref<const std::string&>();
  try {
    return path.starts_with('#') ? &root.at(Json::json_pointer(path.substr(1))) : nullptr;
  } catch (const Json::exception&) {
    return nullptr;
  }
}

bool has_type(const Json& value, const Json& type) {
  if (type.is_array())
    return std::ranges::any_of(type, [&](const Json& one) { return has_type(value, one); });
  if (type != "integer") return type == value.type_name();
  if (!value.is_number_float()) return value.is_number();
  // A larger one has lost digits.
  const double number = value;
  return std::trunc(number) == number && std::abs(number) < 0x1p53;
}

// Looks at the value's own type, and not at its members'.
bool fits(const Json& value, const Json& schema, const Json& root, int& visits) {
  if (++visits > kMaxVisits || schema == false) return false;
  const auto breaks = [&](const std::string& key, const auto& holds) {
    const Json* rule = member(&schema, key);
    return rule != nullptr && !holds(*rule);
  };
  const auto fits_part = [&](const Json& part) { return fits(value, part, root, visits); };
  const auto fits_any = [&](const Json& parts) { return std::ranges::any_of(parts, fits_part); };
  const auto equals = [&](const Json& other) { return value == other; };

  const Json* nullable = member(&schema, "nullable");
  if (value.is_null() && nullable != nullptr && *nullable == true) return true;
  const Json* target = referent(schema, root);
  return !breaks("type", [&](const Json& type) { return has_type(value, type); }) &&
         !breaks("const", equals) &&
         !breaks("enum", [&](const Json& values) { return std::ranges::any_of(values, equals); }) &&
         !breaks("anyOf", fits_any) && !breaks("oneOf", fits_any) &&
         std::ranges::all_of(list(schema, "allOf"), fits_part) && (target == nullptr || fits_part(*target));
}

// JSON, or one of Python's constants.
std::optional<Json> literal(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(tags::kSpace), text.size()));
  text = text.substr(0, text.find_last_not_of(tags::kSpace) + 1);
  if (text == "True" || text == "False") return Json(text == "True");
  if (text == "None") return Json();
  return try_parse_json(text);
}

}  // namespace

ArgumentTypes::ArgumentTypes(std::span<const Tool> tools, std::string_view name) {
  const auto tool = std::ranges::find(tools, name, &Tool::name);
  if (tool == tools.end()) return;
  schema_ = &tool->parameters;
  objects_ = {schema_};
  for (std::size_t i = 0; i < objects_.size() && objects_.size() < kMaxVisits; ++i) {
    const Json& object = *objects_[i];
    if (const Json* target = referent(object, *schema_)) objects_.push_back(target);
    for (const char* key : {"allOf", "anyOf", "oneOf"}) {
      for (const Json& part : list(object, key)) objects_.push_back(&part);
    }
  }
}

bool ArgumentTypes::declares(const std::string& key) const {
  return std::ranges::any_of(
      objects_, [&](const Json* object) { return member(member(object, "properties"), key) != nullptr; });
}

bool ArgumentTypes::allows(const std::string& key, const Json& value) const {
  const bool declared = declares(key);
  int visits = 0;
  return std::ranges::any_of(objects_, [&](const Json* object) {
    const Json* schema =
        declared ? member(member(object, "properties"), key) : member(object, "additionalProperties");
    return schema != nullptr && fits(value, *schema, *schema_, visits);
  });
}

Json ArgumentTypes::read(const std::string& key, std::string_view text) const {
  Json string = text;
  std::optional<Json> value = literal(text);
  if (!value || !allows(key, *value)) return string;
  if (!allows(key, string)) return std::move(*value);
  // Either would do. Text that a template would not have written for the value, as 1.10, is a string.
  const bool padded = tags::kSpace.find(text.front()) != std::string_view::npos ||
                      tags::kSpace.find(text.back()) != std::string_view::npos;
  if (padded || value->is_string() || (value->is_number() && value->dump() != text)) return string;
  return std::move(*value);
}

Json ArgumentTypes::corrected(Json arguments) const {
  for (const auto& [key, value] : arguments.items()) {
    if (value.is_string() && !allows(key, value)) value = read(key, value.get_ref<const std::string&>());
  }
  return arguments;
}

std::optional<Json> try_parse_json(std::string_view text) {
  try {
    return parse_json(text, "the reply");
  } catch (const InputError&) {
    if (text.size() > kMaxLenientBytes || text.find('\0') != std::string_view::npos) return std::nullopt;
  }
  bool too_deep = false;
  const auto keep = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    too_deep = too_deep || depth > kMaxLenientDepth;
    return !too_deep;
  };
  Json value = Json::parse(text, keep, false);
  if (too_deep || value.is_discarded()) return std::nullopt;
  return value;
}

}  // namespace ratoon
