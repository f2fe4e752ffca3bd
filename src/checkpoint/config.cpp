#include "checkpoint/config.h"

#include <algorithm>
#include <cfloat>
#include <climits>
#include <functional>

#include "core/error.h"
#include "core/files.h"
#include "core/json.h"

namespace ratoon {
namespace {

bool is_size(const Json& item, int most) {
  const double value = item.is_number() ? item.get<double>() : 0;
  return value >= 1 && value <= most && value == static_cast<int>(value);
}

std::string shown(const Json& value) {
  constexpr std::size_t kShown = 100;
  const std::string text = value.dump(-1, ' ', true);
  return text.size() > kShown ? text.substr(0, kShown) + "..." : text;
}

// Python writes NaN and Infinity bare. As strings they parse, and only a field that is read is refused.
std::string quote_non_finite(std::string_view text) {
  std::string quoted;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size();) {
    std::size_t size = in_string && text[at] == '\\' ? 2 : 1;
    bool is_bare = false;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (in_string || !text.substr(at).starts_with(word)) continue;
      size = word.size();
      is_bare = true;
    }
    if (text[at] == '"') in_string = !in_string;
    const std::string_view quote = is_bare ? "\"" : "";
    quoted.append(quote).append(text.substr(at, size)).append(quote);
    at += size;
  }
  return quoted;
}

// A long list is cut short in a message, so this names the item.
std::vector<double> numbers(const Json& list, const std::string& place) {
  for (std::size_t i = 0; i < list.size(); ++i) {
    if (!list[i].is_number()) fail("{}[{}] must be a finite number, not {}", place, i, shown(list[i]));
  }
  return list.get<std::vector<double>>();
}

}  // namespace

struct Config::Node {
  Json object;
  std::string place;  // what comes before a key in a message
};

Config Config::read(const std::filesystem::path& path) { return parse(read_text(path), path.string()); }

Config Config::parse(std::string_view text, const std::string& source) {
  Json object = parse_json(quote_non_finite(text), source);
  if (!object.is_object()) fail("{}: must hold a JSON object, not {}", source, object.type_name());
  return Config(std::make_shared<Node>(Node{std::move(object), source + ": "}));
}

bool Config::has(const std::string& key) const {
  return node_->object.contains(key) && !node_->object[key].is_null();
}

bool Config::is_set(const std::string& key) const {
  return has(key) && node_->object[key] != false && !node_->object[key].empty();
}

bool Config::is_text(const std::string& key) const { return has(key) && node_->object[key].is_string(); }

void Config::refuse(const std::string& key, std::string_view rule) const {
  if (!has(key)) fail("{}{} is missing; it {}", node_->place, key, rule);
  fail("{}{} {}, not {}", node_->place, key, rule, shown(node_->object[key]));
}

int Config::size(const std::string& key, std::optional<int> fallback, int most) const {
  if (!has(key) && fallback) return *fallback;
  if (!has(key) || !is_size(node_->object[key], most)) {
    refuse(key, fmt::format("must be a whole number from 1 to {}", most));
  }
  return node_->object[key].get<int>();
}

double Config::number(const std::string& key, std::optional<double> fallback) const {
  if (!has(key) && fallback) return *fallback;
  const double value = has(key) && node_->object[key].is_number() ? node_->object[key].get<double>() : 0;
  if (value < FLT_MIN || value > FLT_MAX) refuse(key, "must be a positive number that float32 can hold");
  return value;
}

std::optional<double> Config::real(const std::string& key) const {
  if (!has(key)) return {};
  if (!node_->object[key].is_number()) refuse(key, "must be a number");
  return node_->object[key].get<double>();
}

std::vector<int> Config::ids(const std::string& key) const {
  std::vector<int> ids;
  if (!has(key)) return ids;
  const Json& value = node_->object[key];
  for (const Json& id : value.is_array() ? value : Json::array({value})) {
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() > INT_MAX)
      refuse(key, "must be a token id or a list of them");
    ids.push_back(id.get<int>());
  }
  return ids;
}

bool Config::flag(const std::string& key, bool fallback) const {
  if (!has(key)) return fallback;
  if (!node_->object[key].is_boolean()) refuse(key, "must be true or false");
  return node_->object[key].get<bool>();
}

std::string Config::text(const std::string& key, std::optional<std::string> fallback) const {
  if (!has(key) && fallback) return *std::move(fallback);
  if (!has(key) || !node_->object[key].is_string()) refuse(key, "must be a string");
  return node_->object[key].get<std::string>();
}

std::vector<std::string> Config::texts(const std::string& key) const {
  if (!has(key)) return {};
  const Json& list = node_->object[key];
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string))) {
    refuse(key, "must be a list of strings");
  }
  return list.get<std::vector<std::string>>();
}

std::vector<std::optional<std::string>> Config::texts_or_nulls(const std::string& key) const {
  if (!has(key)) return {};
  const Json& list = node_->object[key];
  const auto fits = [](const Json& item) { return item.is_string() || item.is_null(); };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), fits))
    refuse(key, "must be a list of strings");
  std::vector<std::optional<std::string>> items;
  for (const Json& item : list)
    items.push_back(item.is_null() ? std::nullopt : std::optional(item.get<std::string>()));
  return items;
}

std::vector<int> Config::sizes(const std::string& key) const {
  if (!has(key)) return {};
  const auto fits = [](const Json& item) { return is_size(item, 1 << 24); };
  const Json& list = node_->object[key];
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), fits))
    refuse(key, "must be a list of whole numbers from 1 to 2^24");
  return list.get<std::vector<int>>();
}

std::vector<double> Config::reals(const std::string& key) const {
  if (!has(key)) return {};
  const Json& list = node_->object[key];
  if (!list.is_array()) refuse(key, "must be a list of numbers");
  return numbers(list, node_->place + key);
}

std::vector<std::vector<double>> Config::rows(const std::string& key) const {
  const Json value = has(key) ? node_->object[key] : Json();
  const bool is_nested = value.is_array() && !value.empty() && value[0].is_array();
  const Json all = is_nested ? value : Json::array({value});
  std::vector<std::vector<double>> rows;
  for (const Json& row : all) {
    if (!row.is_array() || row.empty() || row.size() != all[0].size())
      refuse(key, "must be a list of numbers, or rows of them of one length");
    rows.push_back(numbers(row, node_->place + key + (is_nested ? fmt::format("[{}]", rows.size()) : "")));
  }
  return rows;
}

std::string Config::json() const { return node_->object.dump(); }

std::vector<Config> Config::objects(const std::string& key) const {
  std::vector<Config> objects;
  if (!has(key)) return objects;
  const Json& list = node_->object[key];
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_object)))
    refuse(key, "must be a list of objects");
  for (const Json& item : list) {
    const std::string place = fmt::format("{}{}[{}].", node_->place, key, objects.size());
    objects.push_back(Config(std::make_shared<Node>(Node{item, place})));
  }
  return objects;
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : node_->object.get_ref<const Json::object_t&>()) keys.push_back(key);
  return keys;
}

Config Config::object(const std::string& key) const {
  if (has(key) && !node_->object[key].is_object()) refuse(key, "must be an object");
  return Config(
      std::make_shared<Node>(Node{has(key) ? node_->object[key] : Json::object(), node_->place + key + "."}));
}

}  // namespace ratoon
