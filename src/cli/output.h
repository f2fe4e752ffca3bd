#pragma once

#include <string_view>

namespace ratoon {

// Writes a result to standard output at once. Throws Error if it cannot.
void print(std::string_view text);

// Writes anything else to standard error, where a failure has nowhere to be reported.
void note(std::string_view text);

// Notes a problem on a line of its own, after the program's name.
void report(std::string_view problem);

}  // namespace ratoon
