#pragma once

#include <string_view>

namespace ratoon {

// Whether `text` holds nothing but Unicode white space.
bool is_blank(std::string_view text);

std::string_view without_outer_blanks(std::string_view text);

}  // namespace ratoon
