// The filters that work on the items of a list, a dict or a string.

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "core/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace ratoon::jinja {
namespace {

// Follows a path such as "function.name" or "calls.0". Without one, gives the item itself.
Value follow(Value item, const Value& path) {
  if (!path.is(Kind::string)) return path.is_given() ? subscript(item, path) : item;
  for (const Value& part : split(path.as_prompt(), Value::markup("."), -1, false)) {
    const std::string_view text = part.as_text();
    std::size_t index = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), index);
    item = subscript(item, error == std::errc() && end == text.end() ? Value::integer(index) : part);
  }
  return item;
}

Items follow_all(const Value& sequence, const Value& path) {
  Items items = iterate(sequence).items();
  for (Value& item : items) item = follow(item, path);
  return items;
}

// What the items are compared by. Jinja ignores case unless told otherwise.
Items keys_of(const Value& sequence, const Value& path, const Value& case_sensitive) {
  Items keys = follow_all(sequence, path);
  for (Value& key : keys) {
    if (key.is(Kind::string) && !case_sensitive.is_true()) key = change_case(key.as_prompt(), Casing::lower);
  }
  return keys;
}

Value sort_by(const Value& list, const Items& keys, bool reverse) {
  std::vector<const Value*> order;
  order.reserve(keys.size());
  for (const Value& key : keys) order.push_back(&key);
  std::ranges::stable_sort(order, [reverse](const Value* left, const Value* right) {
    return !equal(*left, *right) && (reverse ? less(*right, *left) : less(*left, *right));
  });
  Items items;
  for (const Value* key : order) items.push_back(list.items()[key - keys.data()]);
  return Value::list(std::move(items));
}

Value sorted(const Value& self, const Arguments& arguments) {
  const auto [reverse, case_sensitive, path] = arguments.bind("reverse", "case_sensitive", "attribute");
  if (path.is(Kind::string) && path.as_text().find(',') != std::string_view::npos) {
    fail("sorting by several attributes is not supported");
  }
  const Value list = iterate(self);
  return sort_by(list, keys_of(list, path, case_sensitive), reverse.is_true());
}

Value sorted_entries(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] = arguments.bind("case_sensitive", "by", "reverse");
  const std::string_view part = by.is_given() ? by.as_text() : "key";
  if (part != "key" && part != "value") fail("'by' must be 'key' or 'value', not '{}'", part);
  const Value list = Value::list(entries(self));
  return sort_by(list, keys_of(list, Value::integer(part == "key" ? 0 : 1), case_sensitive),
                 reverse.is_true());
}

template <bool largest>
Value extreme(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind("case_sensitive", "attribute");
  const Value list = iterate(self);
  const Items keys = keys_of(list, path, case_sensitive);
  const auto found = largest ? std::ranges::max_element(keys, less) : std::ranges::min_element(keys, less);
  return keys.empty() ? Value() : list.items()[found - keys.begin()];
}

Value distinct(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind("case_sensitive", "attribute");
  const Value list = iterate(self);
  const Items keys = keys_of(list, path, case_sensitive);
  Items seen;
  Items items;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (std::ranges::any_of(seen, [&](const Value& key) { return equal(key, keys[i]); })) continue;
    seen.push_back(keys[i]);
    items.push_back(list.items()[i]);
  }
  return Value::list(std::move(items), Kind::generator);
}

Value total(const Value& self, const Arguments& arguments) {
  const auto [path, start] = arguments.bind("attribute", "start");
  Value sum = start.is_given() ? start : Value::integer(0);
  for (const Value& item : follow_all(self, path)) {
    if (!item.is_number()) item.reject("numbers to sum");
    sum = calculate(Operator::add, std::move(sum), item);
  }
  return sum;
}

Value joined(const Value& self, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind("d", "attribute");
  Items items = follow_all(self, path);
  for (Value& item : items) item = to_string(item);
  return join(items, to_string(separator).as_prompt());
}

// The filter or test that argument `index` names, with the arguments that follow it.
struct Delegate {
  Delegate(const Arguments& outer, std::size_t index, Builtin (*find)(std::string_view),
           std::string_view kind)
      : arguments{{outer.values.begin() + index + 1, outer.values.end()},
                  outer.keywords,
                  outer.values[index].as_text()},
        builtin(find(arguments.callee)) {
    if (builtin == nullptr) fail("the {} '{}' is not supported", kind, arguments.callee);
  }

  // Pays as the call would if it were written out.
  Value operator()(const Value& item) const {
    spend_on_operand(item);
    for (const Value& argument : arguments.values) spend_on_operand(argument);
    return builtin(item, arguments);
  }

  Arguments arguments;
  Builtin builtin;
};

// In Jinja, map and select take anything false for an empty sequence.
Items items_or_nothing(const Value& sequence) {
  return sequence.is_true() ? iterate(sequence).items() : Items();
}

Value mapped(const Value& self, const Arguments& arguments) {
  Items items = items_or_nothing(self);
  if (arguments.positional().empty()) {
    const auto [path, fallback] = arguments.bind("attribute", "default");
    if (!path.is_given()) fail("'map' takes a filter's name or an attribute");
    for (Value& item : items) {
      item = follow(item, path);
      if (item.is(Kind::undefined) && fallback.is_given()) item = fallback;
    }
  } else {
    const Delegate filter(arguments, 0, find_filter, "filter");
    if (filter.builtin == mapped) fail("'map' cannot apply 'map'");
    std::size_t weight = 0;
    for (Value& item : items) {
      item = filter(item);
      require_bytes(weight += item.weight());
    }
  }
  return Value::list(std::move(items), Kind::generator);
}

template <bool keep, bool by_attribute>
Value selected(const Value& self, const Arguments& arguments) {
  const std::size_t count = arguments.positional().size();
  const Value path = by_attribute && count > 0 ? arguments.values[0] : Value();
  if (by_attribute && !path.is_given()) fail("'{}' takes the name of an attribute", arguments.callee);
  constexpr std::size_t kTestIndex = by_attribute ? 1 : 0;
  std::optional<Delegate> test;
  if (count > kTestIndex) test.emplace(arguments, kTestIndex, find_test, "test");

  Items items = items_or_nothing(self);
  std::erase_if(items, [&](const Value& item) {
    const Value subject = follow(item, path);
    return (test ? (*test)(subject) : subject).is_true() != keep;
  });
  return Value::list(std::move(items), Kind::generator);
}

template <bool last>
Value end_item(const Value& self, const Arguments& arguments) {
  arguments.bind();
  const Value index = Value::integer(last ? -1 : 0);
  if (self.is(Kind::string)) return subscript(self, index);
  const Value list = self.has_items() ? self : iterate(self);
  return list.items().empty() ? Value() : last ? list.items().back() : list.items().front();
}

Value reversed(const Value& self, const Arguments& arguments) {
  arguments.bind();
  if (self.is(Kind::string)) return slice(self, Value::none(), Value::none(), Value::integer(-1));
  Items items = iterate(self).items();
  std::ranges::reverse(items);
  return Value::list(std::move(items), self.is(Kind::generator) ? Kind::list : Kind::generator);
}

Value size(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::integer(length(self));
}

Value as_list(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::list(iterate(self).items());
}

Value pairs(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::list(self.is(Kind::undefined) ? Items() : entries(self), Kind::generator);
}

constexpr auto kSequenceFilters = std::to_array<NamedBuiltin>({
    {"count", size},
    {"dictsort", sorted_entries},
    {"first", end_item<false>},
    {"items", pairs},
    {"join", joined},
    {"last", end_item<true>},
    {"length", size},
    {"list", as_list},
    {"map", mapped},
    {"max", extreme<true>},
    {"min", extreme<false>},
    {"reject", selected<false, false>},
    {"rejectattr", selected<false, true>},
    {"reverse", reversed},
    {"select", selected<true, false>},
    {"selectattr", selected<true, true>},
    {"sort", sorted},
    {"sum", total},
    {"unique", distinct},
});

}  // namespace

Builtin find_sequence_filter(std::string_view name) { return find_builtin(kSequenceFilters, name); }

}  // namespace ratoon::jinja
