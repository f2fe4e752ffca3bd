#include "text/prompt.h"

#include <algorithm>
#include <utility>

namespace ratoon {
namespace {

void add_range(std::vector<ByteRange>& ranges, ByteRange range) {
  if (range.begin == range.end) return;
  if (!ranges.empty() && ranges.back().end == range.begin) {
    ranges.back().end = range.end;
  } else {
    ranges.push_back(range);
  }
}

}  // namespace

Prompt Prompt::from_data(std::string text) {
  Prompt prompt{std::move(text)};
  add_range(prompt.data, {0, prompt.text.size()});
  return prompt;
}

void Prompt::append_data(std::string_view bytes) {
  add_range(data, {text.size(), text.size() + bytes.size()});
  text += bytes;
}

void Prompt::append(const Prompt& other, std::size_t begin, std::size_t end) {
  for (const ByteRange& range : other.data_within(begin, end)) {
    add_range(data, {text.size() + std::max(range.begin, begin) - begin,
                     text.size() + std::min(range.end, end) - begin});
  }
  text.append(other.text, begin, end - begin);
}

void Prompt::append_rewritten(std::string_view bytes, const Prompt& other, std::size_t begin,
                              std::size_t end) {
  if (other.data_within(begin, end).empty()) {
    append_markup(bytes);
  } else {
    append_data(bytes);
  }
}

Prompt Prompt::slice(std::size_t begin, std::size_t end) const {
  Prompt part;
  part.append(*this, begin, end);
  return part;
}

std::span<const ByteRange> Prompt::data_within(std::size_t begin, std::size_t end) const {
  const auto first = std::ranges::upper_bound(data, begin, {}, &ByteRange::end);
  return {first, std::ranges::lower_bound(first, data.end(), end, {}, &ByteRange::begin)};
}

}  // namespace ratoon
