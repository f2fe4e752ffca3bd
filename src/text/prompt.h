#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ratoon {

struct ByteRange {
  std::size_t begin = 0;
  std::size_t end = 0;

  bool operator==(const ByteRange&) const = default;
};

// Text that remembers which of its bytes are the caller's data. The rest is markup, which alone may
// spell a special token.
struct Prompt {
  std::string text;
  std::vector<ByteRange> data;  // in order; none is empty and no two touch

  static Prompt from_data(std::string text);

  void append_markup(std::string_view markup) { text += markup; }
  void append_data(std::string_view bytes);
  void append(const Prompt& other) { append(other, 0, other.text.size()); }
  void append(const Prompt& other, std::size_t begin, std::size_t end);
  // Appends `bytes` in place of other's [begin, end): as data if any of those was.
  void append_rewritten(std::string_view bytes, const Prompt& other, std::size_t begin, std::size_t end);

  Prompt slice(std::size_t begin, std::size_t end) const;
  // The ranges of data that overlap [begin, end).
  std::span<const ByteRange> data_within(std::size_t begin, std::size_t end) const;

  bool operator==(const Prompt&) const = default;
};

}  // namespace ratoon
