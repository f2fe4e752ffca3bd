#include "cli/line_editor.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <cstdlib>
#include <cwchar>
#include <utility>
#include <vector>

#include "text/unicode.h"

namespace ratoon {
namespace {

// An escape sequence stands for the control key with the same effect, where there is one.
constexpr int kHome = 1, kLeft = 2, kCtrlC = 3, kCtrlD = 4, kEnd = 5, kRight = 6, kCtrlU = 21, kEscape = 27;
constexpr int kBackspace = 127, kDelete = 256, kNoKey = 257, kGone = -1;

int next_byte() {
  unsigned char byte = 0;
  return read(STDIN_FILENO, &byte, 1) == 1 ? byte : kGone;
}

// Negative for what cannot be shown. The program's own locale knows only ASCII.
int columns_of(char32_t code) {
  static auto* const utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  auto* const before = uselocale(utf8);
  const int columns = code == 0 ? -1 : wcwidth(static_cast<wchar_t>(code));
  uselocale(before);
  return columns;
}

}  // namespace

int LineEditor::next_key() {
  int byte = next_byte();
  if (std::exchange(after_return_, byte == '\r') && byte == '\n') return kNoKey;
  if (byte != kEscape) return byte == '\r' ? '\n' : byte;
  while (byte == kEscape) byte = next_byte();
  if (byte != '[' && byte != 'O') return byte == '\r' ? '\n' : byte;
  std::string code;
  while ((byte = next_byte()) >= ' ' && byte < '@') code += static_cast<char>(byte);
  if (byte == '~' && (code == "200" || code == "201")) pasting_ = code == "200";
  if (pasting_) return kNoKey;
  if (byte == 'D' || byte == 'C') return byte == 'D' ? kLeft : kRight;
  if (byte == 'H' || (byte == '~' && (code == "1" || code == "7"))) return kHome;
  if (byte == 'F' || (byte == '~' && (code == "4" || code == "8"))) return kEnd;
  return byte == '~' && code == "3" ? kDelete : kNoKey;
}

void LineEditor::edit(int key) {
  if (key < kDelete && (pasting_ || key == '\t' || (key >= ' ' && key != kBackspace))) {
    text_.insert(cursor_++, 1, static_cast<char>(key));
    return;
  }
  std::size_t left = cursor_ > 0 ? cursor_ - 1 : 0;
  while (left > 0 && is_continuation_byte(text_[left])) --left;
  std::size_t right = std::min(cursor_ + 1, text_.size());
  while (right < text_.size() && is_continuation_byte(text_[right])) ++right;
  if (key == kLeft || key == kRight) cursor_ = key == kLeft ? left : right;
  if (key == kHome || key == kEnd) cursor_ = key == kHome ? 0 : text_.size();
  if (key == kDelete || key == kCtrlD) text_.erase(cursor_, right - cursor_);
  if (key == kBackspace || key == '\b' || key == kCtrlU) {
    const std::size_t from = key == kCtrlU ? 0 : left;
    text_.erase(from, cursor_ - from);
    cursor_ = from;
  }
}

// Breaks the rows itself, short of the last column, where terminals disagree about the cursor.
void LineEditor::draw(std::string_view prompt, bool whole) {
  winsize size{};
  if (ioctl(STDIN_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0)
    size = {24, 80, 0, 0};
  const std::string before = repair_utf8(std::string(prompt) + text_.substr(0, cursor_));
  const std::string all = before + repair_utf8(text_.substr(cursor_));
  std::vector<std::string> rows(1);
  int column = 0, row_of_cursor = 0, column_of_cursor = 0;
  for (std::size_t at = 0; at < all.size();) {
    const Character character = character_at(all, at);
    const int columns = columns_of(character.code);
    if (character.code == '\n' || column + std::abs(columns) >= size.ws_col) rows.emplace_back(), column = 0;
    if (character.code != '\n') {
      rows.back() += columns < 0 ? " " : all.substr(at, character.size);
      column += std::abs(columns);
    }
    at += character.size;
    if (at == before.size()) row_of_cursor = static_cast<int>(rows.size()) - 1, column_of_cursor = column;
  }
  // Rows that have scrolled away cannot be drawn again, so no more than a screenful is shown while editing.
  const int height = whole ? static_cast<int>(rows.size()) : std::min<int>(rows.size(), size.ws_row);
  const int first = std::max(row_of_cursor + 1 - height, 0);
  const auto up = [](int count) { return count > 0 ? fmt::format("\033[{}A", count) : ""; };
  std::string out = up(cursor_row_) + "\r\033[J" + rows[first];
  for (int row = 1; row < height; ++row) out += "\n" + rows[first + row];
  cursor_row_ = row_of_cursor - first;
  Terminal::show(out + up(height - 1 - cursor_row_) + fmt::format("\033[{}G", column_of_cursor + 1));
}

std::optional<Line> LineEditor::read(std::string_view prompt) {
  text_.clear();
  cursor_ = 0;
  cursor_row_ = 0;
  pasting_ = false;
  Terminal::take_ctrl_c(true);
  int key = kNoKey;
  while (key != kGone && key != kCtrlC && (pasting_ || (key != '\n' && (key != kCtrlD || !text_.empty())))) {
    edit(key);
    // Drawing after each byte of a long paste would take quadratic time.
    if (pollfd input{STDIN_FILENO, POLLIN, 0}; !pasting_ && poll(&input, 1, 0) == 0) draw(prompt, false);
    key = next_key();
  }
  Terminal::take_ctrl_c(false);
  cursor_ = text_.size();
  draw(prompt, true);
  Terminal::show(key == kCtrlC ? "^C\n" : "\n");
  if (key == kGone || key == kCtrlD) return std::nullopt;
  return Line{text_, key == kCtrlC};
}

}  // namespace ratoon
