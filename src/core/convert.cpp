#include "core/convert.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

namespace ratoon {
namespace {

using std::bit_cast;
using std::uint16_t;
using std::uint32_t;

constexpr uint32_t kInfinity = 0x7f800000;

float from_bfloat16(uint16_t bits) { return bit_cast<float>(uint32_t{bits} << 16); }

uint16_t to_bfloat16(float value) {
  const auto bits = bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffff) > kInfinity) return 0x7fc0;
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

float from_float16(uint16_t bits) {
  const uint32_t magnitude = (bits & 0x7fffU) << 13;
  // Multiplying moves the exponent to float's bias, and normalises subnormals on the way.
  const uint32_t wide = (bits & 0x7c00) == 0x7c00 ? magnitude | kInfinity
                                                  : bit_cast<uint32_t>(bit_cast<float>(magnitude) * 0x1p112F);
  return bit_cast<float>(wide | ((bits & 0x8000U) << 16));
}

uint16_t to_float16(float value) {
  const uint32_t sign = (bit_cast<uint32_t>(value) >> 16) & 0x8000;
  const uint32_t bits = bit_cast<uint32_t>(value) & 0x7fffffff;
  uint32_t narrow = 0;
  if (bits >= bit_cast<uint32_t>(65536.0F)) {
    narrow = bits > kInfinity ? 0x7e00 : 0x7c00;
  } else if (bits < bit_cast<uint32_t>(0x1p-14F)) {
    // Near 0.5 a float's last place is worth one subnormal half, so the addition does the rounding.
    narrow = bit_cast<uint32_t>(bit_cast<float>(bits) + 0.5F) - bit_cast<uint32_t>(0.5F);
  } else {
    narrow = (bits - (112U << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
  }
  return static_cast<uint16_t>(sign | narrow);
}

}  // namespace

std::string_view name_of(DType type) {
  constexpr std::array<std::string_view, 3> kNames = {"float32", "float16", "bfloat16"};
  return kNames.at(static_cast<std::size_t>(type));
}

void convert(const void* from, DType from_type, void* to, DType to_type, std::size_t count) {
  if (from_type == to_type) {
    if (count > 0) std::memcpy(to, from, count * size_of(to_type));
    return;
  }
  // Blocks of a fixed length solve alignment, and let the compiler vectorise.
  constexpr std::size_t kBlock = 64;
  std::array<float, kBlock> wide{};
  std::array<uint16_t, kBlock> narrow{};
  const auto block = [&](DType type) { return type == DType::float32 ? static_cast<void*>(&wide) : &narrow; };
  for (std::size_t done = 0; done < count; done += kBlock) {
    const std::size_t n = std::min(kBlock, count - done);
    std::memcpy(block(from_type), static_cast<const char*>(from) + done * size_of(from_type),
                n * size_of(from_type));
    if (from_type == DType::bfloat16) std::ranges::transform(narrow, wide.begin(), from_bfloat16);
    if (from_type == DType::float16) std::ranges::transform(narrow, wide.begin(), from_float16);
    if (to_type == DType::bfloat16) std::ranges::transform(wide, narrow.begin(), to_bfloat16);
    if (to_type == DType::float16) std::ranges::transform(wide, narrow.begin(), to_float16);
    std::memcpy(static_cast<char*>(to) + done * size_of(to_type), block(to_type), n * size_of(to_type));
  }
}

}  // namespace ratoon
