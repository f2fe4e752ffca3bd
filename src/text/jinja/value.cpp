#include "text/jinja/value.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "text/jinja/budget.h"

namespace ratoon::jinja {
namespace {

void spend_on_comparing(const Value& left, const Value& right) {
  const bool are_strings = left.is(Kind::string) && right.is(Kind::string);
  spend_on_bytes(are_strings ? std::min(left.as_text().size(), right.as_text().size()) : 0);
}

}  // namespace

struct Collection {
  Items keys;  // only of a dict or a namespace
  Items items;
  std::size_t weight = 0;
  int depth = 1;
};

void require_bytes(std::size_t bytes) {
  if (bytes > kMaxBytes) fail("a value or the output may take at most {} MiB", kMaxBytes >> 20);
}

void require_items(std::size_t count) {
  if (count > kMaxItems) fail("a list may have at most {} items", kMaxItems);
}

Value Value::undefined(const Value& name) {
  return {Kind::undefined, 0, name.is(Kind::string) ? name.object_ : nullptr};
}

Value Value::real(double value) {
  Value result{Kind::real, 0, nullptr};
  result.real_ = value;
  return result;
}

Value Value::string(Prompt text) {
  require_bytes(bytes_of(text));
  spend_on_bytes(bytes_of(text));
  return {Kind::string, 0, std::make_shared<Prompt>(std::move(text))};
}

// Comparing, printing and freeing all recurse, so depth and weight are bounded here, where they arise.
Value Value::collect(Kind kind, Items keys, Items items) {
  require_items(items.size());
  spend(1 + keys.size() + items.size());
  Collection made{std::move(keys), std::move(items)};
  for (const Items* part : {&made.keys, &made.items}) {
    for (const Value& item : *part) {
      if (item.is(Kind::name_space) || item.is(Kind::loop) || item.is(Kind::function)) {
        fail("{} cannot be put in a list or a dict", item.describe());
      }
      made.weight += item.weight();
      if (item.has_items() || item.is(Kind::dict))
        made.depth = std::max(made.depth, item.collection().depth + 1);
    }
  }
  require_bytes(made.weight);
  if (made.depth > kMaxValueDepth) fail("lists and dicts may be nested at most {} deep", kMaxValueDepth);
  return {kind, 0, std::make_shared<Collection>(std::move(made))};
}

Value Value::list(Items items, Kind kind) { return collect(kind, {}, std::move(items)); }

Value Value::dict(Items keys, Items values) {
  return collect(Kind::dict, std::move(keys), std::move(values));
}

Value Value::name_space() { return collect(Kind::name_space, {}, {}); }

Value Value::loop(const Value& list, std::size_t index) { return {Kind::loop, index, list.object_}; }

Value Value::function(Builtin builtin, Value self) {
  return {Kind::function, 0, std::make_shared<Function>(Function{builtin, std::move(self)})};
}

// The template outlives its values, so the pointer owns nothing.
Value Value::macro(const Statement& definition) {
  return {Kind::macro, 0, {std::shared_ptr<void>(), &definition}};
}

bool Value::is_true() const {
  if (is_integral()) return integer_ != 0;
  if (is(Kind::real)) return real_ != 0;
  if (is(Kind::string)) return !as_text().empty();
  if (is_list_or_tuple() || is(Kind::dict)) return !items().empty();
  return is_given();
}

Integer Value::as_integer() const {
  if (!is_integral()) reject("an integer");
  return integer_;
}

double Value::as_real() const {
  if (!is_number()) reject("a number");
  return is(Kind::real) ? real_ : static_cast<double>(integer_);
}

const Prompt& Value::as_prompt() const {
  if (!is(Kind::string)) reject("a string");
  return *static_cast<const Prompt*>(object_.get());
}

const Items& Value::items() const { return collection().items; }

const Items& Value::keys() const { return collection().keys; }

const Value* Value::find(const Value& key) const {
  for (std::size_t i = 0; i < keys().size(); ++i) {
    if (equal(keys()[i], key)) return &items()[i];
  }
  return nullptr;
}

void Value::append(const Prompt& text) {
  if (object_.use_count() > 1) object_ = std::make_shared<Prompt>(as_prompt());
  extend(const_cast<Prompt&>(as_prompt()), text);
}

void Value::set_attribute(const Value& name, Value value) const {
  if (!is(Kind::name_space)) reject("a namespace to assign to");
  // Nothing else can close a cycle, which would never be freed.
  if (value.is(Kind::name_space)) fail("a namespace cannot be put in a namespace");
  auto& attributes = const_cast<Collection&>(collection());
  put(attributes.keys, attributes.items, name, std::move(value));
}

std::size_t Value::weight() const {
  if (is(Kind::string)) return sizeof(Value) + bytes_of(as_prompt());
  return sizeof(Value) + (has_items() || is(Kind::dict) ? collection().weight : 0);
}

bool Value::is_same_object(const Value& other) const {
  return kind_ == other.kind_ && integer_ == other.integer_ && real_ == other.real_ &&
         object_ == other.object_;
}

std::string Value::describe() const {
  switch (kind_) {
    case Kind::undefined:
      if (!object_) return "an undefined value";
      return fmt::format("the undefined '{}'", static_cast<const Prompt*>(object_.get())->text);
    case Kind::none: return "none";
    case Kind::boolean: return "a boolean";
    case Kind::integer: return "an integer";
    case Kind::real: return "a float";
    case Kind::string: return "a string";
    case Kind::list: return "a list";
    case Kind::tuple: return "a tuple";
    case Kind::generator: return "a generator";
    case Kind::dict: return "a dict";
    case Kind::name_space: return "a namespace";
    case Kind::loop: return "a loop";
    case Kind::function: return "a function";
    case Kind::macro: break;
  }
  return "a macro";
}

void Value::reject(std::string_view what) const { fail("expected {}, not {}", what, describe()); }

void spend_on_operand(const Value& value) {
  spend_on_bytes(value.is(Kind::string) ? bytes_of(value.as_prompt()) : 0);
}

void extend(Prompt& text, const Prompt& part) {
  require_bytes(bytes_of(text) + bytes_of(part));
  spend_on_bytes(bytes_of(part));
  text.append(part);
}

bool equal(const Value& left, const Value& right) {
  spend_on_comparing(left, right);
  if (left.is_integral() && right.is_integral()) return left.as_integer() == right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() == right.as_real();
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::string)) return left.as_text() == right.as_text();
  if (left.is_list_or_tuple()) return std::ranges::equal(left.items(), right.items(), equal);
  if (!left.is(Kind::dict)) return !left.is_given() || left.is_same_object(right);
  if (left.keys().size() != right.keys().size()) return false;
  for (std::size_t i = 0; i < left.keys().size(); ++i) {
    const Value* other = right.find(left.keys()[i]);
    if (other == nullptr || !equal(left.items()[i], *other)) return false;
  }
  return true;
}

bool less(const Value& left, const Value& right) {
  spend_on_comparing(left, right);
  if (left.is_integral() && right.is_integral()) return left.as_integer() < right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() < right.as_real();
  if (left.is(Kind::string) && right.is(Kind::string)) return left.as_text() < right.as_text();
  if (left.kind() != right.kind() || !left.is_list_or_tuple()) {
    fail("{} and {} cannot be ordered", left.describe(), right.describe());
  }
  const auto [first, second] = std::ranges::mismatch(left.items(), right.items(), equal);
  return second != right.items().end() && (first == left.items().end() || less(*first, *second));
}

void put(Items& keys, Items& values, const Value& key, Value value) {
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!equal(keys[i], key)) continue;
    values[i] = std::move(value);
    return;
  }
  keys.push_back(key);
  values.push_back(std::move(value));
}

}  // namespace ratoon::jinja
