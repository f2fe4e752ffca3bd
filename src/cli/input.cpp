#include "cli/input.h"

#include <unistd.h>

#include <iostream>
#include <iterator>

#include "cli/output.h"
#include "core/files.h"
#include "text/blank.h"

namespace ratoon {
namespace {

std::optional<Line> read_piped(std::string_view prompt) {
  constexpr std::string_view kByteOrderMark = "\ufeff";
  note(prompt);
  std::string text;
  if (!std::getline(std::cin, text)) return std::nullopt;
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  if (text.ends_with('\r')) text.pop_back();
  return Line{text};
}

}  // namespace

std::string read_input(const std::string& file) {
  if (file != "-") return read_text(file);
  return decode_text(std::string(std::istreambuf_iterator<char>(std::cin), {}), input_name(file));
}

std::string input_name(const std::string& file) { return file == "-" ? "standard input" : file; }

LineReader::LineReader(std::string_view help) : help_(help) {
  if (isatty(STDIN_FILENO) != 0) editor_.emplace();
}

std::optional<Line> LineReader::read(std::string_view prompt) {
  while (std::optional<Line> line = editor_ ? editor_->read(prompt) : read_piped(prompt)) {
    if (line->dropped) {
      if (line->text.empty()) note("To leave, type /quit or Ctrl-D.\n");
      return line;
    }
    if (is_command(line->text, "/quit") || is_command(line->text, "/exit")) break;
    if (!is_command(line->text, "/help")) return line;
    note(help_);
  }
  return std::nullopt;
}

bool is_command(std::string_view line, std::string_view command) {
  return line.starts_with(command) && is_blank(line.substr(command.size()));
}

}  // namespace ratoon
