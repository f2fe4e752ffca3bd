// The bytes of quantised keys and values, and how numbers round to them. Kernels of every device share it.
#pragma once

#include <cstdint>

#include "core/small_floats.h"
#include "core/tensor.h"

namespace ratoon {

enum class KvFormat { plain, fp8, tq4 };

// A row of K or V holds each head's codes, then in tq4 a float32 scale for each head. Padding may hold
// anything.
struct KvLayout {
  KvFormat format = KvFormat::plain;
  int heads = 0;
  int head_dim = 0;

  constexpr int head_bytes() const { return format == KvFormat::tq4 ? head_dim / 2 : round_up(head_dim, 16); }
  constexpr int codes_at(int head) const { return head * head_bytes(); }
  constexpr int scale_at(int head) const { return codes_at(heads) + 4 * head; }
  constexpr int row_bytes() const {
    return round_up(format == KvFormat::tq4 ? scale_at(heads) : codes_at(heads), 32);
  }
};

// A tq4 code is a sign bit above the number of a level, and an even element has the low half of its byte. The
// levels are the Lloyd-Max centroids of the standard normal distribution, to the nearest 64th.
constexpr float tq4_value(unsigned code) {
  constexpr std::uint64_t kLevels = 0xaf'84'68'50'3c'2a'19'08;
  const float level = static_cast<float>(static_cast<unsigned>(kLevels >> code % 8 * 8) & 0xff) / 64;
  return code < 8 ? level : -level;
}

// The nearest level, or the lower of two. `scale` is the root mean square of the rotated head.
constexpr unsigned tq4_code(float x, float scale) {
  const float size = x < 0 ? -x : x;
  unsigned code = x < 0 ? 8 : 0;
  for (unsigned i = 0; i < 7; ++i) code += size > (tq4_value(i) + tq4_value(i + 1)) / 2 * scale ? 1 : 0;
  return code;
}

// tq4's rotation negates these elements of a head before its Hadamard transform, which alone would gather a
// constant offset into one element.
constexpr bool tq4_flips(unsigned element) {
  const unsigned mixed = (element + 1) * 0x9e3779b1U;
  return (mixed ^ mixed >> 15) * 0x2c1b3c6dU >> 31 != 0;
}

}  // namespace ratoon
