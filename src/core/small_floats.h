// Numbers of eight and four bits. Kernels of every device share these.
#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

namespace ratoon {

constexpr float kLargestFp8 = 448;
constexpr float kLargestFp4 = 6;

// The nearest E4M3 number, with ties to even. What lies beyond 448 saturates, and NaN becomes 448.
constexpr unsigned fp8_code(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  const std::uint32_t magnitude = bits & 0x7fffffff;
  const float size = std::bit_cast<float>(magnitude);
  const unsigned sign = magnitude > 0x7f800000 ? 0 : bits >> 31 << 7;
  if (!(size < kLargestFp8)) return sign | 0x7e;
  // Floats near 2^14 are as far apart as the subnormal codes, so the sum does the rounding.
  if (size < 0x1p-6F) return sign | (std::bit_cast<std::uint32_t>(size + 0x1p14F) & 15);
  return sign | (((magnitude + 0x7ffff + (magnitude >> 20 & 1)) >> 20) - (120 << 3));
}

// Every byte stands for a finite number, so padding does no harm.
constexpr float fp8_value(unsigned code) {
  return std::bit_cast<float>(code >> 7 << 31 | (code & 0x7f) << 20) * 0x1p120F;
}

// The nearest E2M1 number, with ties to even: a sign bit above one of 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
constexpr unsigned fp4_code(float x) {
  const float size = x < 0 ? -x : x;
  unsigned code = x < 0 ? 8 : 0;
  for (const bool above :
       {size > 0.25F, size >= 0.75F, size > 1.25F, size >= 1.75F, size > 2.5F, size >= 3.5F, size > 5})
    code += above ? 1 : 0;
  return code;
}

constexpr float fp4_value(unsigned code) {
  const float size = static_cast<float>(0xc8643210U >> code % 8 * 4 & 15) / 2;
  return code < 8 ? size : -size;
}

}  // namespace ratoon
