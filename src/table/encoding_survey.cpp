#include "table/encoding_survey.h"

#include <algorithm>

#include "core/encodings.h"

namespace ratoon {
namespace {

bool is_small_letter(unsigned char byte) { return byte >= 'a' && byte <= 'z'; }

// Whether Windows-1252 would make of this byte something that nobody writes.
bool is_out_of_place(unsigned char before, unsigned char byte, unsigned char after) {
  const auto is_among = [byte](std::string_view bytes) {
    return bytes.find(static_cast<char>(byte)) != std::string_view::npos;
  };
  if (is_among("\x81\x8D\x8F\x90\x9D\x83\xFF")) return true;  // unassigned, ƒ and ÿ
  if (before == 0xE2 && byte == 0x80) return true;            // â€, which is UTF-8 cut short
  if (!is_small_letter(before)) return false;
  // Capitals and low quotes in a word are the accents of DOS or the Mac; ³, ¹ and ¿ are Polish letters.
  if ((byte >= 0xC0 && byte <= 0xDE && byte != 0xD7) || is_among("\x82\x84\x88\x8A\x8C\x8E\x9F")) return true;
  return is_small_letter(after) && is_among("\x87\xA2\xA4\xB1\xB3\xB6\xB9\xBC\xBF");
}

bool is_western(std::string_view line) {
  int run = 0;  // of bytes beyond ASCII, which in other scripts make whole words
  int letters = 0;
  for (std::size_t i = 0; i < line.size(); ++i) {
    const auto byte = static_cast<unsigned char>(line[i]);
    if (byte < 0x80) {
      run = letters = 0;
      continue;
    }
    letters += byte >= 0xC0;
    if (++run >= 4 && letters >= 2) return false;
    if (is_out_of_place(i > 0 ? line[i - 1] : ' ', byte, i + 1 < line.size() ? line[i + 1] : ' '))
      return false;
  }
  return true;
}

}  // namespace

void EncodingSurvey::add(std::string_view bytes) {
  std::size_t start = 0;
  bool ascii = true;
  for (std::size_t i = 0; i < bytes.size(); previous_ = bytes[i++]) {
    ascii &= (bytes[i] & 0x80) == 0;
    if (bytes[i] != '\n' && bytes[i] != '\r') continue;
    if (!ascii) vote(bytes.substr(start, i - start));
    line_ += bytes[i] == '\r' || previous_ != '\r';
    start = i + 1;
    ascii = true;
  }
  if (!ascii) vote(bytes.substr(start));
}

void EncodingSurvey::vote(std::string_view line) {
  std::int64_t balance = 0;
  for (std::size_t at = 0; at < line.size();) {
    const std::size_t length = utf8_length(line.substr(at));
    if (length != 1) balance += length == 0 ? -1 : static_cast<std::int64_t>(length) - 1;
    at += std::max<std::size_t>(length, 1);
  }
  if (balance > 0) {
    ++utf8_;
  } else if (is_western(line)) {
    ++western_;
  } else if (foreign_++ == 0) {
    first_foreign_line_ = line_;
  }
}

}  // namespace ratoon
