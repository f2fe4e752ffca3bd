#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace ratoon {

// The length of the UTF-8 character that `text` starts with, or 0 if it is ill-formed.
std::size_t utf8_length(std::string_view text);

// The offset of the first byte that is not UTF-8, or npos.
std::size_t find_ill_formed(std::string_view text);

// The name that iconv has for the UTF-16 or UTF-32 that these bytes are in, such as "UTF-16LE". Else empty.
std::string wide_encoding(std::string_view bytes);

}  // namespace ratoon
