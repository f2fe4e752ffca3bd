#include "text/jinja/printing.h"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <string>
#include <utility>

#include "core/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace ratoon::jinja {
namespace {

std::string spell_number(const Value& number) {
  if (number.is_integral()) return fmt::format("{}", number.as_integer());
  if (std::isnan(number.as_real())) return "nan";
  // fmt picks the same digits and the same notation as Python.
  const std::string text = fmt::format("{}", number.as_real());
  return text.find_first_of(".en") == kNone ? text + ".0" : text;
}

// Quotes a string. `escape` gives a character's new spelling, or nothing to keep it.
void quote(const Prompt& text, char mark, Prompt& out, const auto& escape) {
  spend_on_scan(text.text.size());
  out.text += mark;
  std::size_t copied = 0;
  for (std::size_t offset = 0; offset < text.text.size();) {
    const auto [code, size] = character_at(text.text, offset);
    const bool is_plain = code >= ' ' && code <= '~';
    const bool needs_backslash = code == '\\' || code == static_cast<char32_t>(mark);
    if (!is_plain || needs_backslash) {
      const std::string escaped = needs_backslash ? std::string{'\\', static_cast<char>(code)} : escape(code);
      if (!escaped.empty()) {
        spend(1);
        out.append(text, copied, offset);
        out.append_rewritten(escaped, text, offset, offset + size);
        copied = offset + size;
      }
    }
    offset += size;
  }
  out.append(text, copied, text.text.size());
  out.text += mark;
}

std::string python_escape(std::uint32_t code) {
  if (code == '\n' || code == '\r' || code == '\t')
    return code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
  const char group = utf8proc_category_string(static_cast<utf8proc_int32_t>(code))[0];
  if (group != 'C' && group != 'Z') return "";
  if (code <= 0xFF) return fmt::format("\\x{:02x}", code);
  return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(std::uint32_t code, bool ensure_ascii) {
  if (code >= ' ' && !ensure_ascii) return "";
  if (const std::size_t index = std::u32string_view(U"\b\f\n\r\t").find(code); index != kNone) {
    return {'\\', "bfnrt"[index]};
  }
  if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
}

// Python's repr.
void represent(const Value& value, Prompt& out) {
  if (value.is(Kind::undefined)) return out.append_markup("Undefined");
  if (!value.is(Kind::string)) return print(value, out);
  const std::string_view text = value.as_text();
  const char mark = text.find('\'') != kNone && text.find('"') == kNone ? '"' : '\'';
  quote(value.as_prompt(), mark, out, python_escape);
}

void print_collection(const Value& value, Prompt& out) {
  const std::string_view brackets = value.is(Kind::dict) ? "{}" : value.is(Kind::list) ? "[]" : "()";
  out.text += brackets[0];
  for (std::size_t i = 0; i < value.items().size(); ++i) {
    if (i > 0) out.append_markup(", ");
    if (value.is(Kind::dict)) {
      represent(value.keys()[i], out);
      out.append_markup(": ");
    }
    represent(value.items()[i], out);
  }
  if (value.is(Kind::tuple) && value.items().size() == 1) out.text += ',';
  out.text += brackets[1];
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Prompt& out) : style_(style), out_(out) {}

  void write(const Value& value, int depth = 0) {
    spend(1);
    if (value.is(Kind::string)) {
      quote(value.as_prompt(), '"', out_,
            [this](char32_t code) { return json_escape(code, style_.ensure_ascii); });
    } else if (value.is_list_or_tuple() || value.is(Kind::dict)) {
      write_collection(value, depth);
    } else {
      out_.append_markup(spell_scalar(value));
    }
    require_bytes(out_.text.size());
  }

 private:
  static std::string spell_scalar(const Value& value) {
    if (value.is(Kind::none)) return "null";
    if (value.is(Kind::boolean)) return value.is_true() ? "true" : "false";
    if (!value.is_number()) value.reject("a value that JSON can hold");
    if (std::isnan(value.as_real())) return "NaN";
    if (std::isinf(value.as_real())) return value.as_real() > 0 ? "Infinity" : "-Infinity";
    return spell_number(value);
  }

  void start_line(int depth) {
    if (!style_.indent) return;
    out_.text += '\n';
    for (int i = 0; i < depth; ++i) extend(out_, *style_.indent);
  }

  void write_collection(const Value& value, int depth) {
    const bool is_dict = value.is(Kind::dict);
    std::vector<std::size_t> order(value.items().size());
    std::iota(order.begin(), order.end(), 0);
    if (is_dict && style_.sort_keys) {
      std::ranges::stable_sort(order, less, [&](std::size_t i) -> const Value& { return value.keys()[i]; });
    }
    out_.text += is_dict ? '{' : '[';
    for (const std::size_t i : order) {
      if (i != order[0]) extend(out_, style_.item_separator);
      start_line(depth + 1);
      if (is_dict) {
        const Value& key = value.keys()[i];
        write(key.is(Kind::string) ? key : Value::markup(spell_scalar(key)));
        extend(out_, style_.key_separator);
      }
      write(value.items()[i], depth + 1);
    }
    if (!order.empty()) start_line(depth);
    out_.text += is_dict ? '}' : ']';
  }

  const JsonStyle& style_;
  Prompt& out_;
};

// The argument that a field of str.format names. `next` counts the fields without a name.
const Value& field_value(std::string_view field, const Arguments& arguments, std::size_t& next) {
  std::size_t index = 0;
  if (field.empty()) index = next++;
  if (std::from_chars(field.begin(), field.end(), index).ptr == field.end()) {
    if (index < arguments.positional().size()) return arguments.positional()[index];
  } else if (const Value* named = arguments.named(field)) {
    return *named;
  }
  fail("the field {{{}}} must be empty, or the number or name of an argument", field);
}

}  // namespace

void print(const Value& value, Prompt& out) {
  spend(1);
  switch (value.kind()) {
    case Kind::undefined: break;
    case Kind::none: out.append_markup("None"); break;
    case Kind::boolean: out.append_markup(value.is_true() ? "True" : "False"); break;
    case Kind::integer:
    case Kind::real: out.append_markup(spell_number(value)); break;
    case Kind::string: extend(out, value.as_prompt()); break;
    case Kind::list:
    case Kind::tuple:
    case Kind::dict: print_collection(value, out); break;
    default: fail("{} cannot be printed", value.describe());
  }
  require_bytes(out.text.size());
}

Value to_string(const Value& value) {
  if (value.is(Kind::string)) return value;
  Prompt text;
  print(value, text);
  return Value::string(std::move(text));
}

Value to_json(const Value& value, const JsonStyle& style) {
  Prompt text;
  JsonWriter(style, text).write(value);
  return Value::string(std::move(text));
}

Value format_percent(const Prompt& format, const Items& values) {
  const std::string_view text = format.text;
  Prompt result;
  std::size_t copied = 0;
  std::size_t used = 0;
  for (std::size_t mark = text.find('%'); mark != kNone; mark = text.find('%', copied)) {
    spend(1);
    const char letter = format.text[mark + 1];
    if (std::string_view("srd%").find(letter) == kNone)
      fail("only %s, %r, %d and %% are supported in a format");
    result.append(format, copied, letter == '%' ? mark + 1 : mark);
    copied = mark + 2;
    if (letter == '%' || ++used > values.size()) continue;
    const Value& value = values[used - 1];
    if (letter == 'r') {
      represent(value, result);
    } else {
      print(letter == 'd' ? Value::integer(value.as_integer()) : value, result);
    }
    require_bytes(result.text.size());
  }
  if (used != values.size()) fail("the format takes {} values, not {}", used, values.size());
  result.append(format, copied, text.size());
  return Value::string(std::move(result));
}

Value format_braces(const Prompt& format, const Arguments& arguments) {
  const std::string_view text = format.text;
  Prompt result;
  std::size_t copied = 0;
  std::size_t next = 0;
  for (std::size_t brace = text.find_first_of("{}"); brace != kNone;
       brace = text.find_first_of("{}", copied)) {
    spend(1);
    const bool doubled = format.text[brace + 1] == text[brace];
    const std::size_t end = doubled ? brace + 1 : text.find('}', brace);
    if (end == kNone || end == brace) fail("a brace in a format must be doubled or belong to a field");
    result.append(format, copied, doubled ? brace + 1 : brace);
    if (!doubled) print(field_value(text.substr(brace + 1, end - brace - 1), arguments, next), result);
    copied = end + 1;
  }
  result.append(format, copied, text.size());
  return Value::string(std::move(result));
}

}  // namespace ratoon::jinja
