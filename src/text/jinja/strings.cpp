#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "core/error.h"
#include "text/jinja/budget.h"
#include "text/unicode.h"

namespace ratoon::jinja {
namespace {

// The bytes at the start, or the end, of `text` whose characters pass `test`.
std::size_t run_length(std::string_view text, bool from_right, const auto& test) {
  std::size_t length = 0;
  while (length < text.size()) {
    const auto [code, size] =
        from_right ? character_before(text, text.size() - length) : character_at(text, length);
    if (!test(code)) break;
    length += size;
  }
  spend_on_scan(length);
  return length;
}

bool is_one_of(char32_t code, std::u32string_view codes) { return codes.find(code) != kNone; }

utf8proc_int32_t as_code(char32_t code) { return static_cast<utf8proc_int32_t>(code); }

bool is_cased(char32_t code) {
  const auto category = utf8proc_category(as_code(code));
  return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL ||
         category == UTF8PROC_CATEGORY_LT ||
         utf8proc_tolower(as_code(code)) != utf8proc_toupper(as_code(code));
}

bool is_case_ignorable(char32_t code) {
  const auto category = utf8proc_category(as_code(code));
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK || is_one_of(code, U"'.:·‘’");
}

// Whether the sigma at `offset` ends a word.
bool is_final_sigma(std::string_view text, std::size_t offset) {
  const std::size_t before = offset - run_length(text.substr(0, offset), true, is_case_ignorable);
  const std::size_t after = offset + 2 + run_length(text.substr(offset + 2), false, is_case_ignorable);
  return before > 0 && is_cased(character_before(text, before).code) &&
         (after == text.size() || !is_cased(character_at(text, after).code));
}

std::string lower_case(std::string_view text, std::size_t offset) {
  const char32_t code = character_at(text, offset).code;
  if (code == U'İ') return "i\u0307";
  if (code == U'Σ' && is_final_sigma(text, offset)) return "ς";
  return to_utf8(utf8proc_tolower(as_code(code)));
}

// utf8proc maps one character to one. A letter such as ß, which has no capital, grows as it does when folded.
std::string upper_case(char32_t code, bool title) {
  std::array<utf8proc_int32_t, 4> folded{};
  const auto count =
      utf8proc_decompose_char(as_code(code), folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  const bool has_title_form = utf8proc_category(utf8proc_totitle(as_code(code))) == UTF8PROC_CATEGORY_LT;
  if (count == 1 || utf8proc_category(as_code(code)) == UTF8PROC_CATEGORY_LU || (title && has_title_form)) {
    return to_utf8(title ? utf8proc_totitle(as_code(code)) : utf8proc_toupper(as_code(code)));
  }
  std::string text;
  for (int i = 0; i < count; ++i) text += to_utf8(title && i > 0 ? folded[i] : utf8proc_toupper(folded[i]));
  return text;
}

bool takes_capital(std::string_view text, std::size_t offset, Casing casing) {
  if (casing == Casing::lower || casing == Casing::upper) return casing == Casing::upper;
  if (offset == 0 || casing == Casing::capitalized) return offset == 0;
  const char32_t before = character_before(text, offset).code;
  return casing == Casing::title ? !is_cased(before) : is_space(before) || is_one_of(before, U"-({[<");
}

}  // namespace

bool is_space(char32_t code) { return (code >= 0x1C && code <= 0x1F) || is_white_space(code); }

std::size_t leading_space(std::string_view text) { return run_length(text, false, is_space); }

std::size_t trailing_space(std::string_view text) { return run_length(text, true, is_space); }

std::size_t count_characters(std::string_view text) {
  spend_on_scan(text.size());
  return text.size() - std::ranges::count_if(text, is_continuation_byte);
}

std::size_t move_by_characters(std::string_view text, std::size_t offset, std::int64_t count) {
  for (; count > 0; --count) offset += character_at(text, offset).size;
  for (; count < 0; ++count) offset -= character_before(text, offset).size;
  return offset;
}

Value strip(const Value& text, const Value& characters, Ends ends) {
  const auto is_stripped = [&](char32_t code) {
    return characters.is_given() ? characters.as_text().find(to_utf8(code)) != kNone : is_space(code);
  };
  const std::string_view bytes = text.as_text();
  if (characters.is_given()) spend_on_search(bytes, characters.as_text());
  const std::size_t begin = ends == Ends::right ? 0 : run_length(bytes, false, is_stripped);
  const std::size_t end =
      bytes.size() - (ends == Ends::left ? 0 : run_length(bytes.substr(begin), true, is_stripped));
  if (end - begin == bytes.size()) return text;
  return Value::string(text.as_prompt().slice(begin, end)).marked_safe(text.is_safe());
}

Items split(const Prompt& text, const Value& separator, Integer limit, bool from_right) {
  const bool at_space = !separator.is_given();
  const std::string_view mark = at_space ? "" : separator.as_text();
  if (!at_space && mark.empty()) fail("the separator must not be empty");
  spend_on_search(text.text, mark);

  Items parts;
  std::string_view rest = text.text;
  const auto drop = [&](std::size_t size) {
    from_right ? rest.remove_suffix(size) : rest.remove_prefix(size);
  };
  for (;; --limit) {
    if (at_space) drop(run_length(rest, from_right, is_space));
    if (at_space && rest.empty()) break;
    std::size_t size = rest.size();
    if (limit != 0 && at_space) {
      size = run_length(rest, from_right, [](char32_t code) { return !is_space(code); });
    } else if (limit != 0) {
      const std::size_t found = from_right ? rest.rfind(mark) : rest.find(mark);
      if (found != kNone) size = from_right ? rest.size() - found - mark.size() : found;
    }
    const std::size_t begin = rest.data() - text.text.data() + (from_right ? rest.size() - size : 0);
    parts.push_back(Value::string(text.slice(begin, begin + size)));
    require_items(parts.size());
    if (size == rest.size()) break;
    drop(size + mark.size());
  }
  if (from_right) std::ranges::reverse(parts);
  return parts;
}

Items split_lines(const Prompt& text) {
  const std::string_view bytes = text.text;
  const auto is_within_line = [](char32_t code) {
    return !is_one_of(code, U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029");
  };
  Items lines;
  for (std::size_t offset = 0; offset < bytes.size();) {
    const std::size_t end = offset + run_length(bytes.substr(offset), false, is_within_line);
    lines.push_back(Value::string(text.slice(offset, end)));
    require_items(lines.size());
    if (end == bytes.size()) break;
    offset = end + (bytes.substr(end).starts_with("\r\n") ? 2 : character_at(bytes, end).size);
  }
  return lines;
}

Value join(const Items& strings, const Prompt& separator) {
  Prompt result;
  for (const Value& string : strings) {
    if (&string != strings.data()) extend(result, separator);
    extend(result, string.as_prompt());
  }
  return Value::string(std::move(result));
}

Value replace(const Prompt& text, std::string_view old, const Prompt& replacement, Integer limit) {
  const std::string_view bytes = text.text;
  Prompt result;
  std::size_t copied = 0;
  spend_on_search(bytes, old);
  for (std::size_t found = bytes.find(old); found != kNone && limit != 0; --limit) {
    result.append(text, copied, found);
    extend(result, replacement);
    copied = found + old.size();
    if (copied == bytes.size()) break;
    // Empty text is found between any two characters.
    found = old.empty() ? move_by_characters(bytes, found, 1) : bytes.find(old, copied);
  }
  result.append(text, copied, bytes.size());
  return Value::string(std::move(result));
}

Value escape_html(const Value& text) {
  if (text.is_safe()) return text;
  constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  const Prompt& source = text.as_prompt();
  spend(source.text.size());
  Prompt result;
  for (std::size_t i = 0; i < source.text.size(); ++i) {
    const std::size_t entity = std::string_view("&<>'\"").find(source.text[i]);
    result.append_rewritten(entity == kNone ? text.as_text().substr(i, 1) : kEntities[entity], source, i,
                            i + 1);
  }
  return Value::string(std::move(result)).marked_safe();
}

Value change_case(const Prompt& text, Casing casing) {
  const std::string_view bytes = text.text;
  spend(bytes.size());
  const bool title = casing == Casing::capitalized || casing == Casing::title;
  Prompt result;
  std::size_t seen = 0;  // the title filter lowers the rest of a word without looking at its capital
  for (std::size_t offset = 0; offset < bytes.size();) {
    const auto [code, size] = character_at(bytes, offset);
    const bool capital = takes_capital(bytes, offset, casing);
    const std::string changed =
        capital ? upper_case(code, title) : lower_case(bytes.substr(seen), offset - seen);
    result.append_rewritten(changed, text, offset, offset + size);
    offset += size;
    if (capital && casing == Casing::heading) seen = offset;
  }
  return Value::string(std::move(result));
}

}  // namespace ratoon::jinja
