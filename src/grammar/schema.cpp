#include "grammar/schema.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace ratoon {
namespace {

using Types = std::set<std::string>;

constexpr int kMaxCombinationDepth = 32;

// "number" stands for the numbers that are not integers too, and is never without "integer".
const Types kAllTypes = {"array", "boolean", "integer", "null", "number", "object", "string"};

const std::map<std::string, std::string> kTypeOfKeyword = {
    {"properties", "object"},
    {"required", "object"},
    {"additionalProperties", "object"},
    {"propertyNames", "object"},
    {"minProperties", "object"},
    {"maxProperties", "object"},
    {"items", "array"},
    {"prefixItems", "array"},
    {"minItems", "array"},
    {"maxItems", "array"},
    {"pattern", "string"},
    {"minLength", "string"},
    {"maxLength", "string"},
    {"minimum", "number"},
    {"maximum", "number"},
    {"exclusiveMinimum", "number"},
    {"exclusiveMaximum", "number"},
    {"multipleOf", "number"},
};

const std::set<std::string> kBeyondGrammars = {
    "not",
    "if",
    "contains",
    "uniqueItems",
    "patternProperties",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedItems",
    "unevaluatedProperties",
    "$dynamicRef",
    "$recursiveRef",
};

bool is_whole(const Json& value) {
  return value.is_number() && std::trunc(value.get<double>()) == value.get<double>();
}

std::string type_of(const Json& value) { return is_whole(value) ? "integer" : value.type_name(); }

Types declared_types(const Conjunction& schemas) {
  Types types = kAllTypes;
  for (const SchemaPart& type : keyword(schemas, "type")) {
    if (type.value->size() > kAllTypes.size()) type.field.reject("names a type twice, or an unknown one");
    Types named;
    for (const auto& [value, field] : type.value->is_array() ? type.elements() : std::vector{type}) {
      if (!kAllTypes.contains(field.string(*value)))
        field.reject("must be a JSON type, got {}", excerpt(*value));
      named.insert(field.string(*value));
    }
    if (named.contains("number")) named.insert("integer");
    std::erase_if(types, [&](const std::string& name) { return !named.contains(name); });
  }
  return types;
}

// The same for equal values, however a number is written or an object is ordered.
std::string identity(const Json& value) {
  if (value.is_number()) return fmt::format("{}", value.get<long double>() + 0);
  if (!value.is_structured()) return value.dump();
  std::set<std::string> members;
  for (const auto& [key, member] : value.items()) members.insert(Json(key).dump() + identity(member));
  std::string text = value.type_name();
  for (const std::string& member : members) text += member + ',';
  return text + ';';
}

// The values of the declared types that every `enum` and `const` has, if there is one.
std::optional<std::vector<const Json*>> listed_values(const Conjunction& schemas, Ebnf& budget) {
  std::vector<std::vector<SchemaPart>> lists;
  for (const SchemaPart& list : keyword(schemas, "enum")) lists.push_back(list.elements());
  for (const SchemaPart& only : keyword(schemas, "const")) lists.push_back({only});
  if (lists.empty()) return std::nullopt;

  const Types types = declared_types(schemas);
  std::map<std::string, std::size_t> lists_with;
  std::vector<const Json*> values;
  for (std::size_t index = 0; index < lists.size(); ++index) {
    for (const SchemaPart& part : lists[index]) {
      const std::string key = identity(*part.value);
      budget.spend(1 + std::ssize(key) / 8);
      if (lists_with[key] != index) continue;
      if (++lists_with[key] == lists.size() && types.contains(type_of(*part.value)))
        values.push_back(part.value);
    }
  }
  return values;
}

}  // namespace

std::optional<SchemaPart> SchemaPart::find(const std::string& key) const {
  field.require_object(*value);
  const auto found = value->find(key);
  return found == value->end() ? std::nullopt : std::optional(SchemaPart{&*found, field[key]});
}

std::vector<SchemaPart> SchemaPart::elements() const {
  constexpr std::size_t kMaxElements = 10'000;
  if (!value->is_array()) field.reject("must be an array, got {}", excerpt(*value));
  if (value->size() > kMaxElements) throw GrammarTooLarge();
  std::vector<SchemaPart> parts;
  for (const Json& element : *value) parts.push_back({&element, field[parts.size()]});
  return parts;
}

std::int64_t SchemaPart::count() const {
  if (!is_whole(*value) || number() < 0)
    field.reject("must be an integer, 0 or more, got {}", excerpt(*value));
  return static_cast<std::int64_t>(std::min<long double>(number(), kUnlimited));
}

long double SchemaPart::number() const {
  if (!value->is_number()) field.reject("must be a number, got {}", excerpt(*value));
  return value->get<long double>();
}

std::vector<SchemaPart> keyword(const Conjunction& schemas, const std::string& name) {
  std::vector<SchemaPart> parts;
  for (const SchemaPart& schema : schemas) {
    if (auto part = schema.find(name)) parts.push_back(*std::move(part));
  }
  return parts;
}

Conjunction member_schemas(const Conjunction& schemas, const std::string& name) {
  Conjunction parts;
  for (const SchemaPart& schema : schemas) {
    const auto properties = schema.find("properties");
    auto part = properties ? properties->find(name) : std::nullopt;
    if (!part && !schema.find("patternProperties")) part = schema.find("additionalProperties");
    if (part) parts.push_back(*std::move(part));
  }
  return parts;
}

Types allowed_types(const Conjunction& schemas) {
  if (!keyword(schemas, "type").empty()) return declared_types(schemas);
  Types implied;
  for (const auto& [name, type] : kTypeOfKeyword) {
    if (!keyword(schemas, name).empty()) implied.insert(type);
  }
  return implied.empty() ? kAllTypes : implied;
}

std::optional<std::vector<const Json*>> SchemaReader::values(const Conjunction& schemas) {
  auto values = listed_values(schemas, budget_);
  if (!values) return std::nullopt;
  for (const auto& [name, type] : kTypeOfKeyword) {
    for (const SchemaPart& part : keyword(schemas, name)) cannot_enforce(part, "beside enum or const");
  }
  return values;
}

std::vector<SchemaPart> SchemaReader::limits(const Conjunction& schemas, const std::string& name) const {
  return rigor_ == Rigor::outline ? std::vector<SchemaPart>{} : keyword(schemas, name);
}

void SchemaReader::cannot_enforce(const SchemaPart& part, std::string_view where) const {
  if (is_strict()) part.field.reject("cannot be enforced{}{}", where.empty() ? "" : " ", where);
}

std::vector<Conjunction> SchemaReader::cases(const Conjunction& schemas, int depth) {
  std::vector<Conjunction> ways(1);
  for (const SchemaPart& schema : schemas) ways = both(ways, cases_of(schema, depth));
  return ways;
}

std::vector<Conjunction> SchemaReader::cases_of(const SchemaPart& schema, int depth) {
  if (schema.value->is_boolean()) return std::vector<Conjunction>(schema.value->get<bool>() ? 1 : 0);
  schema.field.require_object(*schema.value);
  if (depth > kMaxCombinationDepth) {
    schema.field.reject("is defined by itself, or through more than {} other schemas", kMaxCombinationDepth);
  }
  budget_.spend(static_cast<std::int64_t>(schema.value->size()));

  std::vector<Conjunction> ways{{schema}};
  for (const auto& [name, value] : schema.value->items()) {
    const SchemaPart part{&value, schema.field[name]};
    if (name == "not" && (value == true || value == Json::object())) return {};
    if (kBeyondGrammars.contains(name) && !(name == "uniqueItems" && value == false)) cannot_enforce(part);
    if (name == "$ref") ways = both(ways, cases_of(resolve(part), depth + 1));
    if (name == "allOf") ways = both(ways, cases(part.elements(), depth + 1));
    if (name == "anyOf" || name == "oneOf") ways = both(ways, choice(part, name == "oneOf", depth + 1));
  }
  return ways;
}

std::vector<Conjunction> SchemaReader::choice(const SchemaPart& list, bool exclusive, int depth) {
  std::vector<Conjunction> ways;
  for (const SchemaPart& schema : list.elements()) {
    const std::size_t earlier = exclusive && is_strict() ? ways.size() : 0;
    for (Conjunction& way : cases_of(schema, depth)) {
      for (std::size_t other = 0; other < earlier; ++other) {
        if (!is_contradictory(both({way}, {ways[other]}).front(), true, depth)) {
          cannot_enforce(list, "where a value might fit two of its schemas; anyOf can");
        }
      }
      ways.push_back(std::move(way));
    }
  }
  return ways;
}

std::vector<Conjunction> SchemaReader::both(const std::vector<Conjunction>& left,
                                            const std::vector<Conjunction>& right) {
  std::vector<Conjunction> ways;
  for (const Conjunction& one : left) {
    for (const Conjunction& other : right) {
      Conjunction& way = ways.emplace_back(one);
      way.insert(way.end(), other.begin(), other.end());
      budget_.spend(1);
      // Later steps search these objects, and copy their paths.
      for (const auto& [value, field] : way) budget_.spend(1 + (value->size() + field.name().size()) / 64);
    }
  }
  return ways;
}

SchemaPart SchemaReader::resolve(const SchemaPart& reference) {
  std::string_view path = reference.field.string(*reference.value);
  if (path != "#" && !path.starts_with("#/")) {
    reference.field.reject("must be # or start with #/, got {}", excerpt(path));
  }
  budget_.spend(std::ssize(path) / 8);
  SchemaPart part = root_;
  for (path.remove_prefix(1); !path.empty();) {
    const std::string_view step = path.substr(0, path.find('/', 1));
    path.remove_prefix(step.size());
    budget_.spend(static_cast<std::int64_t>(part.value->size() / 64));
    try {
      const Json::json_pointer pointer{std::string(step)};
      part = {&part.value->at(pointer), part.field[pointer.back()]};
    } catch (const Json::exception&) {
      reference.field.reject("names nothing in the schema, got {}", excerpt(*reference.value));
    }
  }
  return part;
}

// Whether the types, the listed values or a required member show that no value fits.
bool SchemaReader::is_contradictory(const Conjunction& schemas, bool by_members, int depth) {
  const Types types = declared_types(schemas);
  const auto values = listed_values(schemas, budget_);
  if (types.empty() || (values && values->empty())) return true;
  if (!by_members || types != Types{"object"}) return false;

  for (const SchemaPart& required : keyword(schemas, "required")) {
    for (const auto& [value, field] : required.elements()) {
      const std::vector<Conjunction> ways = cases(member_schemas(schemas, field.string(*value)), depth + 1);
      const auto is_empty = [&](const Conjunction& way) { return is_contradictory(way, false, depth); };
      if (std::ranges::all_of(ways, is_empty)) return true;
    }
  }
  return false;
}

}  // namespace ratoon
