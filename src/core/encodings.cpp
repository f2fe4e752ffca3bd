// Turns the encodings that editors and shells save text in into UTF-8.

#include "core/encodings.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/files.h"

namespace ratoon {
namespace {

using namespace std::string_view_literals;

constexpr auto kNone = std::string_view::npos;
constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

struct WideEncoding {
  std::string_view name;
  std::string_view mark;  // the byte order mark, which is one unit long
  bool big_endian;

  std::size_t width() const { return mark.size(); }

  char32_t unit(std::string_view bytes, std::size_t at) const {
    char32_t value = 0;
    for (std::size_t i = 0; i < width(); ++i) {
      value = value << 8 | static_cast<unsigned char>(bytes[at + (big_endian ? i : width() - 1 - i)]);
    }
    return value;
  }
};

constexpr WideEncoding kUtf16Little{"UTF-16", "\xFF\xFE", false};
constexpr WideEncoding kUtf16Big{"UTF-16", "\xFE\xFF", true};
// UTF-32 is first because its little-endian mark starts with UTF-16's.
constexpr std::array kWideEncodings = {WideEncoding{"UTF-32", "\xFF\xFE\0\0"sv, false},
                                       WideEncoding{"UTF-32", "\0\0\xFE\xFF"sv, true}, kUtf16Little,
                                       kUtf16Big};

bool is_scalar(char32_t code) { return code < 0xD800 || (code > 0xDFFF && code <= 0x10FFFF); }

// A control character that text has no use for.
bool is_control(char32_t code) { return code < ' ' && (code < '\t' || code > '\r') && code != '\x1B'; }

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int rest = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xFF80 >> rest | code >> 6 * rest);
  for (int i = rest - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
}

// Appends `bytes` to `text` as UTF-8. Stops and returns false at a broken or unfinished character.
bool transcode(std::string_view bytes, const WideEncoding& encoding, std::string& text) {
  const std::size_t width = encoding.width();
  std::size_t at = 0;
  for (; at + width <= bytes.size(); at += width) {
    char32_t code = encoding.unit(bytes, at);
    if (width == 2 && (code & 0xFC00) == 0xD800 && at + 4 <= bytes.size()) {
      at += 2;
      const char32_t low = encoding.unit(bytes, at);
      if ((low & 0xFC00) != 0xDC00) return false;
      code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
    }
    if (!is_scalar(code)) return false;
    append_utf8(text, code);
  }
  return at == bytes.size();
}

bool has_control(std::string_view bytes) {
  return std::ranges::any_of(bytes, [](unsigned char byte) { return is_control(byte); });
}

// What some bytes would be as UTF-16 in one byte order.
struct Reading {
  std::optional<std::string> text;  // nothing if that is broken, or has control characters
  std::size_t separators = 0;       // in the other order, these are characters that nobody uses
  std::size_t alphabetic = 0;       // Latin to Georgian, whose high bytes look like control characters
  std::size_t east_asian = 0;

  Reading(std::string_view bytes, const WideEncoding& encoding) {
    std::string decoded;
    if (transcode(bytes, encoding, decoded) && !has_control(decoded)) text = std::move(decoded);
    for (std::size_t at = 0; at + 2 <= bytes.size(); at += 2) {
      const char32_t unit = encoding.unit(bytes, at);
      const auto within = [unit](char32_t first, char32_t last) { return unit >= first && unit <= last; };
      if (U"\n\r \",.:"sv.find(unit) != kNone) ++separators;
      if (unit < 0x1100) ++alphabetic;
      if (within(0x3000, 0x30FF) || within(0x4E00, 0x9FFF) || within(0xAC00, 0xD7A3) ||
          within(0xFF01, 0xFFEF))
        ++east_asian;
    }
  }
};

// Without a mark, UTF-16 is taken only on evidence of both the encoding and its byte order. Almost any two
// bytes are a Chinese character, so those are no evidence.
const WideEncoding* unmarked_utf16(std::string_view bytes) {
  if (!has_control(bytes)) return nullptr;
  const Reading little(bytes, kUtf16Little);
  const Reading big(bytes, kUtf16Big);
  const auto evidence = [](const Reading& reading) {
    return std::pair(reading.separators, reading.alphabetic);
  };
  if (evidence(little) == evidence(big)) return nullptr;
  const Reading& best = evidence(little) > evidence(big) ? little : big;

  const std::size_t units = bytes.size() / 2;
  const bool utf8_with_stray_zeros =
      find_ill_formed(bytes) == kNone &&
      std::ranges::none_of(bytes, [](unsigned char byte) { return byte != 0 && is_control(byte); });
  const bool separated = best.separators * 32 > units && !utf8_with_stray_zeros;
  if (!best.text || (!separated && best.alphabetic * 2 <= units)) return nullptr;
  return &best == &little ? &kUtf16Little : &kUtf16Big;
}

// Whether bytes that were not taken for UTF-16 may be that all the same.
bool may_be_utf16(std::string_view bytes) {
  return Reading(bytes, kUtf16Little).text || Reading(bytes, kUtf16Big).text;
}

bool is_east_asian_utf16(std::string_view bytes) {
  return std::max(Reading(bytes, kUtf16Little).east_asian, Reading(bytes, kUtf16Big).east_asian) * 2 ==
         bytes.size();
}

// The number of the line that `before` ends in.
std::ptrdiff_t line_after(std::string_view before) {
  return 1 + std::ranges::count(with_unix_line_ends(std::string(before)), '\n');
}

const WideEncoding* find_wide_encoding(std::string_view bytes) {
  for (const WideEncoding& encoding : kWideEncodings) {
    if (bytes.starts_with(encoding.mark)) return &encoding;
  }
  return unmarked_utf16(bytes);
}

std::string to_utf8(std::string_view bytes, std::string_view source) {
  const WideEncoding* encoding = find_wide_encoding(bytes);
  if (encoding == nullptr) return std::string(bytes);
  std::string text;
  if (transcode(bytes, *encoding, text)) return text;
  fail("{}: line {}: a {} character is broken or cut short; save the file again as UTF-8", source,
       line_after(text), encoding->name);
}

}  // namespace

std::size_t utf8_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  const std::size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & (0x7F >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  constexpr std::array<char32_t, 3> kSmallest = {0x80, 0x800, 0x10000};
  return code >= kSmallest.at(length - 2) && is_scalar(code) ? length : 0;
}

std::size_t find_ill_formed(std::string_view text) {
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t length = utf8_length(text.substr(at));
    if (length == 0) return at;
    at += length;
  }
  return kNone;
}

std::string wide_encoding(std::string_view bytes) {
  const WideEncoding* encoding = find_wide_encoding(bytes);
  return encoding == nullptr ? "" : fmt::format("{}{}", encoding->name, encoding->big_endian ? "BE" : "LE");
}

std::string with_unix_line_ends(std::string text) {
  std::size_t kept = 0;
  char previous = '\0';
  for (const char c : text) {
    if (c != '\n' || previous != '\r') text[kept++] = c == '\r' ? '\n' : c;
    previous = c;
  }
  text.resize(kept);
  return text;
}

std::string decode_text(std::string_view bytes, std::string_view source) {
  constexpr std::string_view kUnmarked =
      "UTF-16 without a byte order mark, which `iconv -f UTF-16LE -t UTF-8` converts (or -f UTF-16BE)";
  const std::string converted = to_utf8(bytes, source);
  std::string text = with_unix_line_ends(converted);
  while (text.starts_with(kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  if (const std::size_t at = text.find('\0'); at != kNone) {
    const auto line = line_after(text.substr(0, at));
    if (may_be_utf16(converted)) fail("{}: line {}: a zero byte, so this may be {}", source, line, kUnmarked);
    fail(
        "{}: line {}: a zero byte, so this is binary data or unmarked UTF-32; save it as plain text in UTF-8",
        source, line);
  }
  if (const std::size_t at = find_ill_formed(text); at != kNone) {
    fail(
        "{}: line {}: byte 0x{:02X} is not valid UTF-8; save the file as UTF-8, or convert it with "
        "`iconv -f WINDOWS-1252 -t UTF-8` (name its encoding after -f){}",
        source, line_after(text.substr(0, at)), static_cast<unsigned char>(text[at]),
        may_be_utf16(converted) ? fmt::format("; it may also be {}", kUnmarked) : "");
  }
  if (has_control(text) && is_east_asian_utf16(converted)) {
    fail("{}: has control characters, so this may be {}", source, kUnmarked);
  }
  return text;
}

void require_utf8(std::string_view text, std::string_view what) {
  if (const std::size_t at = find_ill_formed(text); at != kNone) {
    fail("{} must be valid UTF-8, but has the byte 0x{:02X} at offset {}", what,
         static_cast<unsigned char>(text[at]), at);
  }
}

}  // namespace ratoon
