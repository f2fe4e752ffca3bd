#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/prompt.h"

namespace ratoon::jinja {

// Limits on one value, and on the output. They turn a runaway template into an error.
constexpr std::size_t kMaxBytes = std::size_t{256} << 20;
constexpr std::size_t kMaxItems = 1'000'000;
constexpr int kMaxValueDepth = 200;

// The memory that a text takes, with its ranges of data.
inline std::size_t bytes_of(const Prompt& text) {
  return text.text.size() + text.data.size() * sizeof(ByteRange);
}

void require_bytes(std::size_t bytes);
void require_items(std::size_t count);

// Holds every signed and unsigned integer that JSON can bring.
using Integer = __int128;

class Value;
struct Arguments;
struct Collection;
struct Function;
struct Statement;
using Items = std::vector<Value>;

// A filter, a test, a method or a global function. The last ignores `self`.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);

enum class Kind {
  undefined,
  none,
  boolean,
  integer,
  real,
  string,
  list,
  tuple,
  generator,  // what map and select give: true even when empty, and without a length
  dict,
  name_space,
  loop,
  function,
  macro,
};

// A Python value as a template sees it. Copies share their contents, and only a namespace can change.
class Value {
 public:
  Value() = default;
  // `name` is what was looked for, which a later error will mention.
  static Value undefined(const Value& name);
  static Value none() { return {Kind::none, 0, nullptr}; }
  static Value boolean(bool value) { return {Kind::boolean, value ? 1 : 0, nullptr}; }
  static Value integer(Integer value) { return {Kind::integer, value, nullptr}; }
  static Value real(double value);
  static Value string(Prompt text);
  static Value markup(std::string_view text) { return string({std::string(text)}); }
  static Value list(Items items, Kind kind = Kind::list);
  // The keys must differ.
  static Value dict(Items keys, Items values);
  static Value name_space();
  // The `loop` variable at one item of a list.
  static Value loop(const Value& list, std::size_t index);
  static Value function(Builtin builtin, Value self);
  static Value macro(const Statement& definition);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_given() const { return !is(Kind::undefined) && !is(Kind::none); }
  bool is_integral() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_integral() || is(Kind::real); }
  bool is_list_or_tuple() const { return is(Kind::list) || is(Kind::tuple); }
  bool has_items() const { return is_list_or_tuple() || is(Kind::generator); }
  bool is_true() const;

  // These throw if the value is of another kind.
  Integer as_integer() const;
  double as_real() const;
  const Prompt& as_prompt() const;
  std::string_view as_text() const { return as_prompt().text; }

  // These leave the check to the caller. items() serves lists and loops, and gives a dict's values.
  const Items& items() const;
  const Items& keys() const;
  const Value* find(const Value& key) const;
  std::size_t loop_index() const { return static_cast<std::size_t>(integer_); }
  const Function& as_function() const { return *static_cast<const Function*>(object_.get()); }
  const Statement& as_macro() const { return *static_cast<const Statement*>(object_.get()); }

  // Jinja's mark on a string that needs no HTML escaping.
  bool is_safe() const { return is(Kind::string) && integer_ != 0; }
  Value marked_safe(bool safe = true) const { return {kind_, safe ? 1 : 0, object_}; }

  // Extends a string, in place if nothing else refers to it.
  void append(const Prompt& text);
  void set_attribute(const Value& name, Value value) const;

  // The bytes that the value would take if it shared nothing.
  std::size_t weight() const;
  bool is_same_object(const Value& other) const;

  // "a list" or "none", for messages.
  std::string describe() const;
  // Throws "expected <what>, not <this value>".
  [[noreturn]] void reject(std::string_view what) const;

 private:
  Value(Kind kind, Integer integer, std::shared_ptr<const void> object)
      : integer_(integer), object_(std::move(object)), kind_(kind) {}
  static Value collect(Kind kind, Items keys, Items items);
  const Collection& collection() const { return *static_cast<const Collection*>(object_.get()); }

  Integer integer_ = 0;
  std::shared_ptr<const void> object_;
  double real_ = 0;
  Kind kind_ = Kind::undefined;
};

struct Function {
  Builtin builtin;
  Value self;
};

// A step, and for a string one pass over it. An operation that does more than that spends more.
void spend_on_operand(const Value& value);
// Appends one of the many parts of a text, within the limits.
void extend(Prompt& text, const Prompt& part);

// Python's == and <.
bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);

// Gives a dict under construction a new entry, or a new value for an old one.
void put(Items& keys, Items& values, const Value& key, Value value);

}  // namespace ratoon::jinja
