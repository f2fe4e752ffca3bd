#pragma once

#include <string_view>

namespace ratoon {

// If a file that starts with `head` is a workbook, an archive or the like, throws an InputError that says how
// to get a table out of it.
void refuse_other_formats(std::string_view head, std::string_view name);

// Likewise for binary data of no known kind. UTF-16 would count as that.
void refuse_binary(std::string_view head, std::string_view name);

}  // namespace ratoon
