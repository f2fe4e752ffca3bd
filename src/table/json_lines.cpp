#include "table/json_lines.h"

#include <utility>

#include "core/error.h"
#include "table/column_names.h"

namespace ratoon {
namespace {

// Whether `text` starts with the bracket, and then has nothing or one of `next`.
bool opens_with(std::string_view text, char bracket, std::string_view next) {
  if (!text.starts_with(bracket)) return false;
  text = without_blanks(text.substr(1));
  return text.empty() || next.find(text[0]) != std::string_view::npos;
}

bool opens_object(std::string_view text) { return opens_with(text, '{', "\"'}"); }
bool opens_array(std::string_view text) { return opens_with(text, '[', "\"{[]"); }

Json cells_of(const TableLine& line) {
  const std::string place = fmt::format("line {}", line.number);
  if (!line.error.empty()) fail("{}: {}", place, line.error);
  Json value = parse_json(line.text, place);
  if (value.is_string()) return Json::object({{"text", std::move(value)}});
  if (!value.is_object()) fail("{}: must be a JSON object or string, got {}", place, value.type_name());
  return value;
}

}  // namespace

TableRow json_row(const TableLine& line) {
  TableRow row{.line = line.number};
  try {
    row.cells = cells_of(line);
  } catch (const InputError& error) {
    row.cells["raw_line"] = line.text;
    row.error = error.what();
    constexpr std::string_view kInnerLine = "line 1, ";  // the parser saw no other
    if (const std::size_t at = row.error.find(kInnerLine); at != std::string::npos)
      row.error.erase(at, kInnerLine.size());
  }
  return row;
}

JsonSample::JsonSample(LineSource& lines, std::size_t sample) {
  for (std::size_t i = 0; i < sample; ++i) {
    const std::string_view text = without_blanks(lines.peek(i)->text);
    if (text.empty()) continue;
    texts_.push_back(text);
    if (text[0] != '{' && text[0] != '"') continue;
    const TableRow row = json_row(*lines.peek(i));
    if (!row.error.empty()) continue;
    if (keys_.empty()) {
      for (const auto& [key, value] : row.cells.get_ref<const Json::object_t&>()) keys_.push_back(key);
    }
    ++(text[0] == '{' ? objects_ : strings_);
  }
}

bool JsonSample::starts_as_json() const {
  return !texts_.empty() && (opens_object(texts_[0]) || opens_array(texts_[0]));
}

bool JsonSample::looks_like_json_lines(bool expected) const {
  if (objects_ == 0) return expected ? strings_ * 2 > texts_.size() : has_row() && strings_ == texts_.size();
  return expected || (objects_ + strings_) * 2 >= texts_.size();
}

void JsonSample::refuse_document(std::string_view name) const {
  if (texts_.empty()) return;
  const std::string_view first = texts_[0];
  if (opens_array(first) && (objects_ == 0 || !first.ends_with(']'))) {
    fail("{}: holds a JSON array, but JSON Lines has an object on each line; convert it with `jq -c '.[]'`",
         name);
  }
  // The next line goes on with a key, as in: "text": "Hello",
  if (opens_object(first) && !first.ends_with('}') && texts_.size() > 1 && texts_[1].starts_with('"') &&
      texts_[1].find("\":") != std::string_view::npos) {
    fail(
        "{}: has JSON spread over several lines, but JSON Lines has a whole object on each; convert it with "
        "`jq -c .`, or with `jq -c '.KEY[]'` if the rows are in an array under KEY",
        name);
  }
}

}  // namespace ratoon
