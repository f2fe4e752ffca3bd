#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "text/jinja/value.h"
#include "text/prompt.h"

// Python's string operations. Each byte of a result is data or markup as the byte that it came from was.

namespace ratoon::jinja {

constexpr auto kNone = std::string_view::npos;

// What str.isspace accepts, which is a little more than Unicode's white space.
bool is_space(char32_t code);
std::size_t leading_space(std::string_view text);
std::size_t trailing_space(std::string_view text);

std::size_t count_characters(std::string_view text);
// The offset `count` characters after `offset`, or before it if negative. It must be within the text.
std::size_t move_by_characters(std::string_view text, std::size_t offset, std::int64_t count);

enum class Ends { left, right, both };
// Without `characters`, strips white space.
Value strip(const Value& text, const Value& characters, Ends ends);

// Without a `separator`, splits at runs of white space. A negative `limit` on the splits means none.
Items split(const Prompt& text, const Value& separator, Integer limit, bool from_right);
Items split_lines(const Prompt& text);

Value join(const Items& strings, const Prompt& separator);
Value replace(const Prompt& text, std::string_view old, const Prompt& replacement, Integer limit);
Value escape_html(const Value& text);

enum class Casing {
  lower,
  upper,
  capitalized,
  title,   // str.title: a capital after anything but a letter
  heading  // the title filter: a capital after white space, a hyphen or an opening bracket
};
Value change_case(const Prompt& text, Casing casing);

}  // namespace ratoon::jinja
