#include "table/line_source.h"

#include <algorithm>
#include <utility>

#include "core/encodings.h"
#include "core/error.h"
#include "table/csv_writer.h"
#include "text/unicode.h"

namespace ratoon {

const TableLine* LineSource::peek(std::size_t index) {
  while (index >= lines_.size() && !ended_) read();
  return index < lines_.size() ? &lines_[index] : nullptr;
}

bool LineSource::has_arrived(std::size_t index) {
  while (index >= lines_.size() && !ended_ && text_.is_ready()) read();
  return index < lines_.size() || ended_;
}

void LineSource::drop(std::size_t count) {
  for (; count > 0; --count) lines_.pop_front();
}

void LineSource::read() {
  std::string text;
  ended_ = !text_.read(text);
  for (std::string_view rest = text; !rest.empty();) {
    const std::size_t length =
        std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; }) - rest.begin();
    extend_line(rest.substr(0, length));
    if (!std::exchange(after_return_, false) || rest[0] != '\n') {
      if (length == rest.size()) break;
      end_line();
      after_return_ = rest[length] == '\r';
    }
    rest.remove_prefix(length + 1);
  }
  if (!ended_) return;
  // DOS ends a file with Ctrl-Z, and some programs pad one with zeros.
  open_.text.erase(open_.text.find_last_not_of(std::string_view("\x1A\0", 2)) + 1);
  if (!open_.text.empty() || !open_.error.empty()) end_line();
}

void LineSource::extend_line(std::string_view part) {
  if (!open_.error.empty()) return;
  open_.text += part;
  if (open_.text.size() <= kMaxRecordBytes) return;
  open_.text = repair_utf8(std::string_view(open_.text).substr(0, 1024));
  open_.error = fmt::format("is longer than {} MiB, and only its start is kept", kMaxRecordBytes >> 20);
}

void LineSource::end_line() {
  TableLine line = std::exchange(open_, {});
  line.number = ++count_;
  // Files that were joined have marks in the middle.
  std::string_view text = line.text;
  while (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  line.text.erase(0, line.text.size() - text.size());

  // A table that was copied from a chat may still have its Markdown fence.
  if (count_ == 1) fenced_ = line.text.starts_with("```");
  if (line.text == "\x1A" || (fenced_ && (count_ == 1 || line.text == "```"))) line.text.clear();

  if (find_ill_formed(line.text) != std::string_view::npos) {
    line.text = repair_utf8(line.text);
    line.error = fmt::format("has bytes that are not {}; mend them, or name the file's --input-encoding",
                             text_.encoding());
  }
  lines_.push_back(std::move(line));
}

}  // namespace ratoon
