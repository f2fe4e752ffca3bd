#include "text/jinja/access.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace ratoon::jinja {
namespace {

Value loop_attribute(const Value& loop, const Value& name) {
  const std::string_view word = name.as_text();
  const std::size_t index = loop.loop_index();
  const std::size_t count = loop.items().size();
  if (word == "index0") return Value::integer(index);
  if (word == "index") return Value::integer(index + 1);
  if (word == "first") return Value::boolean(index == 0);
  if (word == "last") return Value::boolean(index + 1 == count);
  if (word == "length") return Value::integer(count);
  if (word == "revindex0") return Value::integer(count - index - 1);
  if (word == "revindex") return Value::integer(count - index);
  if (word == "depth0") return Value::integer(0);
  if (word == "depth") return Value::integer(1);
  if (word == "previtem" && index > 0) return loop.items()[index - 1];
  if (word == "nextitem" && index + 1 < count) return loop.items()[index + 1];
  return Value::undefined(name);
}

// The positions that a slice picks: first, first + step and so on.
struct Positions {
  std::int64_t first;
  std::int64_t step;
  std::int64_t count;
};

Positions positions(std::int64_t size, const Value& start, const Value& stop, const Value& stride) {
  const auto step = static_cast<std::int64_t>(
      stride.is(Kind::none) ? 1 : std::clamp<Integer>(stride.as_integer(), -size - 1, size + 1));
  if (step == 0) fail("the step of a slice must not be zero");
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const std::int64_t highest = lowest + size;
  const auto resolve = [&](const Value& bound, std::int64_t fallback) {
    if (bound.is(Kind::none)) return fallback;
    const Integer index = bound.as_integer();
    return static_cast<std::int64_t>(std::clamp<Integer>(index < 0 ? index + size : index, lowest, highest));
  };
  const std::int64_t first = resolve(start, step > 0 ? lowest : highest);
  const std::int64_t span = resolve(stop, step > 0 ? highest : lowest) - first;
  return {first, step, std::max<std::int64_t>(0, (span + step + (step > 0 ? -1 : 1)) / step)};
}

Value pick_characters(const Prompt& text, Positions picked) {
  Prompt result;
  std::size_t offset = 0;
  if (picked.count > 0) offset = move_by_characters(text.text, 0, picked.first);
  if (picked.step == 1)
    return Value::string(text.slice(offset, move_by_characters(text.text, offset, picked.count)));
  spend(picked.count);
  for (std::int64_t i = 0; i < picked.count; ++i) {
    if (i > 0) offset = move_by_characters(text.text, offset, picked.step);
    result.append(text, offset, offset + character_at(text.text, offset).size);
  }
  return Value::string(std::move(result));
}

}  // namespace

Value attribute(const Value& value, const Value& name) {
  if (value.is(Kind::undefined)) fail("cannot read '{}' of {}", name.as_text(), value.describe());
  if (const Builtin method = find_method(value.kind(), name.as_text())) return Value::function(method, value);
  if (value.is(Kind::loop)) return loop_attribute(value, name);
  const Value* entry = value.is(Kind::dict) || value.is(Kind::name_space) ? value.find(name) : nullptr;
  return entry != nullptr ? *entry : Value::undefined(name);
}

Value subscript(const Value& value, const Value& key) {
  if (const Value* entry = value.is(Kind::dict) ? value.find(key) : nullptr) return *entry;
  if (key.is(Kind::string)) return attribute(value, key);
  if (value.is(Kind::undefined)) fail("cannot read an item of {}", value.describe());
  if (!key.is_integral() || !(value.is(Kind::string) || value.is_list_or_tuple())) return {};
  const Integer size = length(value);
  const Integer index = key.as_integer() < 0 ? key.as_integer() + size : key.as_integer();
  if (index < 0 || index >= size) return {};
  const auto position = static_cast<std::int64_t>(index);
  return value.is(Kind::string) ? pick_characters(value.as_prompt(), {position, 1, 1})
                                : value.items()[position];
}

Value slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!value.is(Kind::string) && !value.is_list_or_tuple()) value.reject("a string or a list to slice");
  const Positions picked = positions(static_cast<std::int64_t>(length(value)), start, stop, step);
  if (value.is(Kind::string)) return pick_characters(value.as_prompt(), picked);
  Items items;
  items.reserve(picked.count);
  for (std::int64_t i = 0; i < picked.count; ++i)
    items.push_back(value.items()[picked.first + i * picked.step]);
  return Value::list(std::move(items), value.kind());
}

Value iterate(const Value& value) {
  if (value.has_items()) {
    spend(value.items().size());
    return value;
  }
  if (value.is(Kind::dict)) return Value::list(value.keys());
  if (value.is(Kind::undefined)) return Value::list({});
  if (!value.is(Kind::string)) value.reject("something to loop over");
  require_items(length(value));
  const Prompt& text = value.as_prompt();
  Items characters;
  for (std::size_t offset = 0; offset < text.text.size(); offset += characters.back().as_text().size()) {
    characters.push_back(Value::string(text.slice(offset, offset + character_at(text.text, offset).size)));
  }
  return Value::list(std::move(characters));
}

std::size_t length(const Value& value) {
  if (value.is(Kind::string)) return count_characters(value.as_text());
  if (value.is(Kind::undefined)) return 0;
  if (!value.is_list_or_tuple() && !value.is(Kind::dict)) value.reject("something that has a length");
  return value.items().size();
}

Items entries(const Value& dict) {
  if (!dict.is(Kind::dict)) dict.reject("a dict");
  Items pairs;
  for (std::size_t i = 0; i < dict.keys().size(); ++i) {
    pairs.push_back(Value::list({dict.keys()[i], dict.items()[i]}, Kind::tuple));
  }
  return pairs;
}

}  // namespace ratoon::jinja
