#pragma once

#include <span>
#include <string>

#include "core/json.h"

namespace ratoon {

// What a CSV file starts with, so that Excel reads it as UTF-8.
inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// One record, with its CRLF. Null is an empty cell, and an array or object is its JSON. No string can become
// a formula in a spreadsheet. Beside semicolons, numbers have a decimal comma.
std::string csv_record(std::span<const Json> cells, char delimiter);

// Takes out each apostrophe that csv_record may have put before a formula.
std::string without_guards(std::string_view text);

}  // namespace ratoon
