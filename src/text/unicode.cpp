#include "text/unicode.h"

#include <utf8proc.h>

#include <array>

namespace ratoon {

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const auto lead = static_cast<unsigned char>(bytes[0]);
    const std::size_t size = lead < 0x80                  ? 1
                             : lead < 0xC2 || lead > 0xF4 ? 0
                             : lead < 0xE0                ? 2
                             : lead < 0xF0                ? 3
                                                          : 4;
    // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
    int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    std::size_t good = 1;
    for (; good < size && good < bytes.size(); ++good, low = 0x80, high = 0xBF) {
      const auto byte = static_cast<unsigned char>(bytes[good]);
      if (byte < low || byte > high) break;
    }
    text += good == size ? bytes.substr(0, size) : "\uFFFD";
    bytes.remove_prefix(good);
  }
  return text;
}

bool is_white_space(char32_t code) {
  if (code <= 0x85) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

bool is_letter_or_number(char32_t code) {
  const char kind = utf8proc_category_string(static_cast<utf8proc_int32_t>(code))[0];
  return kind == 'L' || kind == 'N';
}

char32_t to_lower(char32_t code) { return utf8proc_tolower(static_cast<utf8proc_int32_t>(code)); }

char32_t to_upper(char32_t code) { return utf8proc_toupper(static_cast<utf8proc_int32_t>(code)); }

}  // namespace ratoon
