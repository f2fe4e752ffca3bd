// The filters that work on one string or number.

#include <charconv>
#include <cmath>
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

Value with_default(const Value& self, const Arguments& arguments) {
  const auto [fallback, if_false] = arguments.bind("default_value", "boolean");
  if (!self.is(Kind::undefined) && (self.is_true() || !if_false.is_true())) return self;
  return arguments.values.size() > arguments.keywords.size() || !fallback.is(Kind::undefined)
             ? fallback
             : Value::markup("");
}

Value as_string(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return to_string(self);
}

Value safe(const Value& self, const Arguments& arguments) { return as_string(self, arguments).marked_safe(); }

Value escaped(const Value& self, const Arguments& arguments) {
  return escape_html(as_string(self, arguments));
}

template <Casing casing>
Value recased(const Value& self, const Arguments& arguments) {
  return change_case(as_string(self, arguments).as_prompt(), casing);
}

Value trimmed(const Value& self, const Arguments& arguments) {
  return strip(to_string(self), arguments.bind("chars")[0], Ends::both);
}

Value replaced(const Value& self, const Arguments& arguments) {
  const auto [old, replacement, count] = arguments.bind("old", "new", "count");
  if (arguments.values.size() < 2) fail("'replace' takes the old text and the new");
  return replace(to_string(self).as_prompt(), to_string(old).as_text(), to_string(replacement).as_prompt(),
                 count.is_given() ? count.as_integer() : -1);
}

Value formatted(const Value& self, const Arguments& arguments) {
  if (!arguments.keywords.empty()) fail("named arguments of 'format' are not supported");
  return format_percent(to_string(self).as_prompt(), arguments.values);
}

// A string stands for itself, and a number for that many spaces.
Prompt indentation(const Value& width) {
  if (width.is(Kind::string)) return width.as_prompt();
  return calculate(Operator::multiply, Value::markup(" "), width).as_prompt();
}

Value indented(const Value& self, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind("width", "first", "blank");
  const Prompt margin = indentation(width.is(Kind::undefined) ? Value::integer(4) : width);
  Prompt text = self.as_prompt();
  text.append_markup("\n");
  const Items lines = split_lines(text);
  Prompt result;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result.append_markup("\n");
    if (i == 0 ? first.is_true() : blank.is_true() || lines[i].is_true()) extend(result, margin);
    print(lines[i], result);
  }
  return Value::string(std::move(result));
}

// Transformers' own tojson: json.dumps, with the keys in their order and nothing escaped for HTML.
Value as_json(const Value& self, const Arguments& arguments) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      arguments.bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{ensure_ascii.is_true(), sort_keys.is_true()};
  if (indent.is_given()) {
    style.indent = indentation(indent);
    style.item_separator = {","};
  }
  if (separators.is_given()) {
    const Value pair = iterate(separators);
    if (pair.items().size() != 2) fail("'separators' must be 2 strings, not {}", pair.items().size());
    style.item_separator = pair.items()[0].as_prompt();
    style.key_separator = pair.items()[1].as_prompt();
  }
  return to_json(self, style);
}

// The number that the whole of a string spells, but for white space around it.
template <class Number>
std::optional<Number> parse_number(const Value& string) {
  const Value stripped = strip(string, {}, Ends::both);
  std::string_view text = stripped.as_text();
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::optional<double> real_of(const Value& value) {
  if (value.is(Kind::string)) return parse_number<double>(value);
  if (value.is_number() || value.is(Kind::undefined)) return value.as_real();
  return std::nullopt;
}

Value as_real(const Value& self, const Arguments& arguments) {
  const auto [fallback] = arguments.bind("default");
  if (const auto real = real_of(self)) return Value::real(*real);
  return arguments.values.empty() ? Value::real(0) : fallback;
}

Value as_integer(const Value& self, const Arguments& arguments) {
  const auto [fallback] = arguments.bind("default");
  if (self.is_integral()) return Value::integer(self.as_integer());
  if (const auto exact = self.is(Kind::string) ? parse_number<long long>(self) : std::nullopt) {
    return Value::integer(*exact);
  }
  const auto real = real_of(self);
  if (!real || !std::isfinite(*real)) return arguments.values.empty() ? Value::integer(0) : fallback;
  if (std::abs(*real) >= 0x1p120) fail("an integer must fit in 120 bits, but {} does not", *real);
  return Value::integer(static_cast<Integer>(*real));
}

Value absolute(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return with_sign(std::signbit(self.as_real()) ? Operator::subtract : Operator::add, self);
}

constexpr auto kFilters = std::to_array<NamedBuiltin>({
    {"abs", absolute},
    {"capitalize", recased<Casing::capitalized>},
    {"d", with_default},
    {"default", with_default},
    {"e", escaped},
    {"escape", escaped},
    {"float", as_real},
    {"format", formatted},
    {"indent", indented},
    {"int", as_integer},
    {"lower", recased<Casing::lower>},
    {"replace", replaced},
    {"safe", safe},
    {"string", as_string},
    {"title", recased<Casing::heading>},
    {"tojson", as_json},
    {"trim", trimmed},
    {"upper", recased<Casing::upper>},
});

}  // namespace

Builtin find_filter(std::string_view name) {
  const Builtin filter = find_builtin(kFilters, name);
  return filter != nullptr ? filter : find_sequence_filter(name);
}

}  // namespace ratoon::jinja
