// From narrow codes to pairs of 16-bit numbers, in registers.
#pragma once

#include "device/cuda/matrix.h"
#include "device/cuda/mma.cuh"

namespace ratoon::cuda {

// Each digit of `picks` chooses one of the 8 bytes; with 8 added, it chooses that byte's top bit, repeated.
__device__ inline std::uint32_t pick_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t picks) {
  std::uint32_t picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(picks));
  return picked;
}

// The fields of a 16-bit type.
template <class T>
struct Bits {
  static constexpr int kMantissa = std::is_same_v<T, __half> ? 10 : 7;
  static constexpr int kBias = std::is_same_v<T, __half> ? 15 : 127;

  static constexpr std::uint32_t twice(std::uint32_t half) { return half * 0x10001; }
  static constexpr std::uint32_t power_of_two(int exponent) { return twice((kBias + exponent) << kMantissa); }
};

template <class T>
using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;

template <class T>
__device__ std::uint32_t multiply_pairs(std::uint32_t a, std::uint32_t b) {
  const Pair<T> product = __hmul2(reinterpret_cast<const Pair<T>&>(a), reinterpret_cast<const Pair<T>&>(b));
  return reinterpret_cast<const std::uint32_t&>(product);
}

// One number of a pair, in both places.
template <class T>
__device__ std::uint32_t broadcast(std::uint32_t pair, int which) {
  const Pair<T>& both = reinterpret_cast<const Pair<T>&>(pair);
  const Pair<T> twice = which == 0 ? Pair<T>(both.x, both.x) : Pair<T>(both.y, both.y);
  return reinterpret_cast<const std::uint32_t&>(twice);
}

// Two of a word's four codes. Their bits move to T's fields, and a product makes up for T's larger bias.
template <class T>
__device__ std::uint32_t expand_fp8(std::uint32_t word, int pair) {
  constexpr int kShift = Bits<T>::kMantissa - 3;
  const std::uint32_t widened = pick_bytes(word, 0, pair == 0 ? 0x9180 : 0xb3a2);
  return multiply_pairs<T>(widened << kShift & Bits<T>::twice(0x8000 | 0x7f << kShift),
                           Bits<T>::power_of_two(Bits<T>::kBias - 7));
}

// Likewise. A code plus 128 becomes the low bits of the float 2^23.
template <class T>
__device__ std::uint32_t expand_int8(std::uint32_t word, int pair) {
  const auto value = [&](int i) {
    return __uint_as_float(pick_bytes(word ^ 0x80808080, 0x4b00, 0x5440 + i)) - (0x1p23F + 128);
  };
  return pack_pair<T>(value(2 * pair), value(2 * pair + 1));
}

// A scale that makes up for T's bias entirely would overflow, so E2M1 weights come out this many times too
// small.
constexpr float kFp4Shortfall = 128;

// Two of a word's four group scales, which have no sign, for expand_fp4.
template <class T>
__device__ std::uint32_t expand_group_scales(std::uint32_t word, int pair) {
  const std::uint32_t fields = pick_bytes(word, 0, pair == 0 ? 0x4140 : 0x4342) << (Bits<T>::kMantissa - 3);
  return multiply_pairs<T>(multiply_pairs<T>(fields, Bits<T>::power_of_two(Bits<T>::kBias - 7)),
                           Bits<T>::power_of_two(Bits<T>::kBias - 8));
}

// Two of a word's eight codes, which lie as fp4_bit_at says, times `scales`. The products are exact.
template <class T>
__device__ std::uint32_t expand_fp4(std::uint32_t word, int pair, std::uint32_t scales) {
  std::uint32_t fields;
  if constexpr (std::is_same_v<T, __half>) {
    fields =
        ((pair == 0 ? word >> 3 : word << (4 * pair - 3)) & 0x0e000e00) | (word << 4 * pair & 0x80008000);
  } else {
    fields = (pair == 3 ? (word & 0x001b001b) * 0x1084 : __funnelshift_l(word, word, rotation_of(pair))) &
             0x81c081c0;
  }
  return multiply_pairs<T>(fields, scales);
}

}  // namespace ratoon::cuda
