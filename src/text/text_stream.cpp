#include "text/text_stream.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "text/unicode.h"

namespace ratoon {
namespace {

// How many of the last bytes start a character without ending it.
std::size_t unfinished(std::string_view bytes) {
  for (std::size_t count = 1; count <= std::min<std::size_t>(3, bytes.size()); ++count) {
    const char byte = bytes[bytes.size() - count];
    if (is_continuation_byte(byte)) continue;
    return std::cmp_greater(std::countl_one(static_cast<unsigned char>(byte)), count) ? count : 0;
  }
  return 0;
}

}  // namespace

std::string TextStream::push(std::string_view bytes) {
  waiting_ += bytes;
  const std::size_t ready = waiting_.size() - unfinished(waiting_);
  std::string text = repair_utf8(std::string_view(waiting_).substr(0, ready));
  waiting_.erase(0, ready);
  return text;
}

std::string TextStream::finish() { return repair_utf8(std::exchange(waiting_, {})); }

}  // namespace ratoon
