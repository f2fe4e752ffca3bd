#include "table/csv_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "text/unicode.h"

namespace ratoon {
namespace {

// In UTF-16 units. Excel spills the rest of a longer cell into new rows, where it is no longer quoted.
constexpr std::size_t kMaxCellLength = 32'767;
constexpr std::string_view kCutMark = "[cut]";

// What a spreadsheet may split a line at, whichever delimiter the file has.
constexpr std::string_view kSplitters = ",;\t\r\n";

bool is_plain_number(std::string_view text) {
  const auto skip_one = [&](std::string_view characters) {
    const bool found = !text.empty() && characters.find(text[0]) != std::string_view::npos;
    if (found) text.remove_prefix(1);
    return found;
  };
  const auto skip_digits = [&] {
    const std::size_t size = text.size();
    text.remove_prefix(std::min(text.find_first_not_of("0123456789"), size));
    return text.size() < size;
  };
  skip_one("+-");
  bool digits = skip_digits();
  if (skip_one(".,")) digits = skip_digits();
  if (digits && skip_one("eE")) {
    skip_one("+-");
    digits = skip_digits();
  }
  return digits && text.empty();
}

bool is_equals_sign(char32_t code) { return code == '=' || code == U'＝'; }
bool is_formula_sign(char32_t code) {
  return is_equals_sign(code) || std::u32string_view(U"+-@＋－＠").find(code) != std::u32string_view::npos;
}

bool is_unseen(char32_t code) { return is_white_space(code) || code == U'\uFEFF' || code == U'\u200B'; }

bool starts_formula(std::string_view text) {
  if (text.starts_with('\t') || text.starts_with('\r')) return true;
  while (!text.empty() && is_unseen(character_at(text, 0).code))
    text.remove_prefix(character_at(text, 0).size);
  return !text.empty() && is_formula_sign(character_at(text, 0).code) && !is_plain_number(text);
}

// The offset of the last thing that lets a formula act: a function's bracket, or the bar that names a
// program.
std::size_t last_call(std::string_view text) {
  for (std::size_t i = text.size(); i-- > 1;) {
    const auto before = static_cast<unsigned char>(text[i - 1]);
    if (text[i] == '|' || (text[i] == '(' && (before >= 0x80 || std::isalnum(before) != 0))) return i;
  }
  return 0;
}

// Where the locale's delimiter is not the file's, Excel ignores the quotes and splits inside cells. Formulas
// are therefore disarmed there too, though lists and mentions, which call nothing, are left as they are.
std::string disarmed(std::string_view text, char delimiter) {
  std::string result = starts_formula(text) ? "'" : "";
  const std::size_t call = last_call(text);
  bool may_start_cell = false;
  for (std::size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text, at);
    if (may_start_cell && (is_equals_sign(code) || (at < call && is_formula_sign(code)))) result += '\'';
    if (code < ' ' && code != '\t' && code != '\r' && code != '\n') {
      result += to_utf8(U'␀' + code);  // its picture, since a zero or Ctrl-Z ends the file for some readers
    } else {
      result += text.substr(at, size);
    }
    const bool splits = text[at] != delimiter && kSplitters.find(text[at]) != std::string_view::npos;
    may_start_cell = splits || (may_start_cell && (code == '"' || is_unseen(code)));
    at += size;
  }
  return result;
}

void cut_to_fit(std::string& text) {
  std::size_t length = 0;
  std::size_t kept = 0;
  for (std::size_t at = 0; at < text.size() && length <= kMaxCellLength;) {
    const std::size_t size = character_at(text, at).size;
    at += size;
    length += size == 4 ? 2 : 1;
    if (length + kCutMark.size() <= kMaxCellLength) kept = at;
  }
  if (length > kMaxCellLength) text.replace(kept, std::string::npos, kCutMark);
}

std::string cell_text(const Json& cell, char delimiter) {
  if (cell.is_null()) return "";
  if (cell.is_number_float()) {
    const auto value = cell.get<double>();
    if (!std::isfinite(value)) return "";
    // Excel takes a subnormal number for text.
    std::string text = std::isnormal(value) ? fmt::format("{}", value) : "0";
    if (delimiter == ';') std::ranges::replace(text, '.', ',');
    return text;
  }
  if (cell.is_number() || cell.is_boolean()) return cell.dump();
  std::string text = disarmed(cell.is_string() ? repair_utf8(cell.get_ref<const std::string&>())
                                               : cell.dump(-1, ' ', false, Json::error_handler_t::replace),
                              delimiter);
  if (text.size() > kMaxCellLength) cut_to_fit(text);
  return text;
}

}  // namespace

std::string without_guards(std::string_view text) {
  std::string result;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\'' || !starts_formula(text.substr(at + 1))) result += text[at];
  }
  return result;
}

std::string csv_record(std::span<const Json> cells, char delimiter) {
  const std::string special = std::string(kSplitters) + '"' + delimiter;
  std::string record;
  for (const Json& cell : cells) {
    if (&cell != cells.data()) record += delimiter;
    const std::string text = cell_text(cell, delimiter);
    // Bare, an only cell that is empty would be an empty line.
    const bool quoted = text.empty()       ? cells.size() == 1
                        : cell.is_number() ? text.find(delimiter) != std::string::npos
                                           : text.find_first_of(special) != std::string::npos ||
                                                 text.front() == ' ' || text.back() == ' ';
    if (quoted) record += '"';
    for (const char c : text) record.append(c == '"' ? 2 : 1, c);
    if (quoted) record += '"';
  }
  return record + "\r\n";
}

}  // namespace ratoon
