#include "core/convert.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>

namespace ratoon {
namespace {

float widen(std::uint16_t bits, DType type) {
  float value = 0;
  convert(&bits, type, &value, DType::float32, 1);
  return value;
}

std::uint16_t narrow(float value, DType type) {
  std::uint16_t bits = 0;
  convert(&value, DType::float32, &bits, type, 1);
  return bits;
}

TEST(Convert, KnownValues) {
  EXPECT_EQ(widen(0xc000, DType::float16), -2);
  EXPECT_EQ(widen(0x7bff, DType::float16), 65504);
  EXPECT_EQ(widen(0x0001, DType::float16), 0x1p-24F);
  EXPECT_EQ(widen(0x3fc0, DType::bfloat16), 1.5);
  EXPECT_EQ(widen(narrow(65520, DType::float16), DType::float16), INFINITY);
  for (const DType type : {DType::float16, DType::bfloat16})
    EXPECT_TRUE(std::isnan(widen(narrow(NAN, type), type)));
}

TEST(Convert, RoundsToTheNearestAndTiesToEven) {
  for (const auto& [type, largest] : {std::pair{DType::float16, 0x7bff}, {DType::bfloat16, 0x7f7f}}) {
    for (int bits = 0; bits < largest; bits += 7) {
      const float middle = widen(bits, type) / 2 + widen(bits + 1, type) / 2;
      ASSERT_EQ(narrow(std::nextafter(middle, 0.0F), type), bits);
      ASSERT_EQ(narrow(middle, type), bits + bits % 2);
      ASSERT_EQ(narrow(-std::nextafter(middle, INFINITY), type), 0x8000 + bits + 1);
    }
  }
}

}  // namespace
}  // namespace ratoon
