// Between four rows of 3-byte pixels, and columns that each hold a 4-byte word for each row.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

namespace ratoon {

using FourWords = std::uint32_t __attribute__((vector_size(16)));
using SixteenBytes = std::uint8_t __attribute__((vector_size(16)));

// Compilers make one shuffle of each of these.
template <int... Byte>
FourWords pick_bytes(FourWords words) {
  const auto bytes = reinterpret_cast<SixteenBytes>(words);
  return reinterpret_cast<FourWords>(SixteenBytes{bytes[Byte]...});
}

template <int... Word>
FourWords pick_words(FourWords first, FourWords second) {
  return FourWords{(Word < 4 ? first : second)[Word % 4]...};
}

inline std::array<FourWords, 4> transposed(const std::array<FourWords, 4>& in) {
  const FourWords a = pick_words<0, 4, 1, 5>(in[0], in[1]), b = pick_words<0, 4, 1, 5>(in[2], in[3]);
  const FourWords c = pick_words<2, 6, 3, 7>(in[0], in[1]), d = pick_words<2, 6, 3, 7>(in[2], in[3]);
  return {pick_words<0, 1, 4, 5>(a, b), pick_words<2, 3, 6, 7>(a, b), pick_words<0, 1, 4, 5>(c, d),
          pick_words<2, 3, 6, 7>(c, d)};
}

inline FourWords load_words(const std::uint8_t* from) {
  FourWords words;
  std::memcpy(&words, from, sizeof words);
  return words;
}

inline void store_words(FourWords words, std::uint8_t* to) { std::memcpy(to, &words, sizeof words); }

// A column begins `step` bytes after the last. A word's fourth byte means nothing.
inline void rows_to_columns(std::array<const std::uint8_t*, 4> rows, std::size_t width, std::uint8_t* columns,
                            std::size_t step) {
  std::size_t x = 0;
  for (; 3 * x + sizeof(FourWords) <= 3 * width; x += 4) {
    std::array<FourWords, 4> block;
    for (int y = 0; y < 4; ++y)
      block[y] = pick_bytes<0, 1, 2, 3, 3, 4, 5, 6, 6, 7, 8, 9, 9, 10, 11, 12>(load_words(rows[y] + 3 * x));
    block = transposed(block);
    for (int i = 0; i < 4; ++i) store_words(block[i], columns + (x + i) * step);
  }
  for (; x < width; ++x) {
    for (std::size_t y = 0; y < 4; ++y) std::memcpy(columns + x * step + 4 * y, rows[y] + 3 * x, 3);
  }
}

// Reads a multiple of four columns, and writes up to 13 bytes past each row's end.
inline void columns_to_rows(const std::uint8_t* columns, std::size_t step, std::size_t width,
                            std::uint8_t* rows, std::size_t stride) {
  for (std::size_t x = 0; x < width; x += 4) {
    std::array<FourWords, 4> block;
    for (int i = 0; i < 4; ++i) block[i] = load_words(columns + (x + i) * step);
    block = transposed(block);
    for (int y = 0; y < 4; ++y)
      store_words(pick_bytes<0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 15, 15, 15, 15>(block[y]),
                  rows + y * stride + 3 * x);
  }
}

}  // namespace ratoon
