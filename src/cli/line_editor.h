#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "cli/terminal.h"

namespace ratoon {

struct Line {
  std::string text;
  bool dropped = false;  // by Ctrl-C
};

// Reads lines from the terminal, with editing. A paste belongs to one line, whatever breaks it has.
class LineEditor {
 public:
  // Nothing after Ctrl-D on an empty line, or once the terminal is gone.
  std::optional<Line> read(std::string_view prompt);

 private:
  int next_key();
  void edit(int key);
  void draw(std::string_view prompt, bool whole);

  Terminal terminal_;
  std::string text_;
  std::size_t cursor_ = 0;
  int cursor_row_ = 0;  // among the rows that were last drawn
  bool pasting_ = false;
  bool after_return_ = false;
};

}  // namespace ratoon
