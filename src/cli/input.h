#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cli/line_editor.h"

namespace ratoon {

// The text of a file, or of standard input for "-".
std::string read_input(const std::string& file);
// What messages call it.
std::string input_name(const std::string& file);

// Lines of standard input, which can be edited if it is a terminal. Make one before a model loads, so that
// what is typed meanwhile stays whole.
class LineReader {
 public:
  // `help` is the answer to "/help".
  explicit LineReader(std::string_view help);

  bool is_terminal() const { return editor_.has_value(); }
  // The next line, without what Windows adds to it. Nothing after "/quit" or "/exit", or at the end.
  std::optional<Line> read(std::string_view prompt);

 private:
  std::string help_;
  std::optional<LineEditor> editor_;
};

bool is_command(std::string_view line, std::string_view command);

}  // namespace ratoon
