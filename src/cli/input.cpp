#include "cli/input.h"

#include <iostream>
#include <iterator>

#include "core/files.h"
#include "text/blank.h"

namespace ratoon {

std::string read_input(const std::string& file) {
  if (file != "-") return read_text(file);
  return decode_text(std::string(std::istreambuf_iterator<char>(std::cin), {}), input_name(file));
}

std::string input_name(const std::string& file) { return file == "-" ? "standard input" : file; }

std::optional<std::string> read_line(std::istream& input) {
  constexpr std::string_view kByteOrderMark = "\ufeff";
  std::string line;
  if (!std::getline(input, line)) return std::nullopt;
  if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
  if (line.ends_with('\r')) line.pop_back();
  if (is_command(line, "/quit")) return std::nullopt;
  return line;
}

bool is_command(std::string_view line, std::string_view command) {
  return line.starts_with(command) && is_blank(line.substr(command.size()));
}

}  // namespace ratoon
