#pragma once

#include <optional>

#include "text/jinja/value.h"
#include "text/prompt.h"

// Values as text. A string's bytes stay data or markup; quotes, brackets and numbers are markup.

namespace ratoon::jinja {

// Appends Python's str(value).
void print(const Value& value, Prompt& out);
Value to_string(const Value& value);

// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Prompt> indent;
  Prompt item_separator{", "};
  Prompt key_separator{": "};
};
Value to_json(const Value& value, const JsonStyle& style);

// format % values, with %s, %r, %d and %%.
Value format_percent(const Prompt& format, const Items& values);

// format.format(arguments), with {}, {0} and {name}.
Value format_braces(const Prompt& format, const Arguments& arguments);

}  // namespace ratoon::jinja
