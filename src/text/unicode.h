#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace ratoon {

struct Character {
  char32_t code;
  std::size_t size;  // in bytes
};

inline bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }

// The character that starts at `offset` of well-formed UTF-8.
inline Character character_at(std::string_view text, std::size_t offset) {
  const auto lead = static_cast<unsigned char>(text[offset]);
  if (lead < 0x80) return {lead, 1};
  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  char32_t code = lead & (0x7F >> size);
  for (std::size_t i = 1; i < size; ++i) code = code << 6 | (text[offset + i] & 0x3F);
  return {code, size};
}

// The character that ends at `offset` of well-formed UTF-8.
inline Character character_before(std::string_view text, std::size_t offset) {
  do --offset;
  while (is_continuation_byte(text[offset]));
  return character_at(text, offset);
}

// The longest start of well-formed UTF-8 that has at most so many bytes.
inline std::string_view whole_characters(std::string_view text, std::size_t bytes) {
  while (bytes > 0 && bytes < text.size() && is_continuation_byte(text[bytes])) --bytes;
  return text.substr(0, bytes);
}

std::string to_utf8(char32_t code);

// Replaces each maximal ill-formed sequence with U+FFFD, as Unicode recommends.
std::string repair_utf8(std::string_view bytes);

// Unicode's White_Space property.
bool is_white_space(char32_t code);

bool is_letter_or_number(char32_t code);
// One character for one, whatever is around it.
char32_t to_lower(char32_t code);
char32_t to_upper(char32_t code);

}  // namespace ratoon
