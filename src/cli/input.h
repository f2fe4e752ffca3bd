#pragma once

#include <istream>
#include <optional>
#include <string>
#include <string_view>

namespace ratoon {

// The text of a file, or of standard input for "-".
std::string read_input(const std::string& file);
// What messages call it.
std::string input_name(const std::string& file);

// The next typed line, without what Windows adds to it. Nothing after "/quit" or at the end of the input.
std::optional<std::string> read_line(std::istream& input);
bool is_command(std::string_view line, std::string_view command);

}  // namespace ratoon
