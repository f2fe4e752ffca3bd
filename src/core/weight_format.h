// How a matrix's numbers are kept, and how they round to that. Kernels of every device share it.
#pragma once

#include "core/small_floats.h"
#include "core/tensor.h"

namespace ratoon {

// A weight is its code's value times its scales. Every encoding but the first has a float32 scale for each
// row.
enum class Encoding {
  plain,
  fp8,    // E4M3
  int8,   // from -127 to 127
  nvfp4,  // E2M1, and an E4M3 scale for each kGroup inputs
};

constexpr int kGroup = 16;  // the inputs of a quantised matrix are a multiple of this
constexpr int kScaleBlock = 128;

struct WeightFormat {
  Encoding encoding = Encoding::plain;
  DType type = DType::float32;  // of plain weights
  // In fp8, if positive: a row has a scale for each kScaleBlock inputs instead, and so many rows share them.
  int block_rows = 0;
  bool rounds_inputs = false;  // a product may round its activations to 8 bits

  constexpr bool is_plain() const { return encoding == Encoding::plain; }
  constexpr int scales_per_row(int inputs) const {
    return block_rows > 0 ? ceil_div(inputs, kScaleBlock) : 1;
  }
};

constexpr const char* name_of(Encoding encoding) {
  switch (encoding) {
    case Encoding::fp8: return "fp8";
    case Encoding::int8: return "int8";
    case Encoding::nvfp4: return "nvfp4";
    default: return "plain";
  }
}

// Quantising at load rounds to the nearest. A row's scale gives its largest weight, `peak`, the largest code.
constexpr float row_scale(Encoding encoding, float peak) {
  const float largest =
      encoding == Encoding::int8 ? 127 : kLargestFp8 * (encoding == Encoding::nvfp4 ? kLargestFp4 : 1);
  return peak < 1e-30F ? 1 : peak / largest;
}

constexpr int int8_code(float x) {
  // Floats near 1.5 * 2^23 are whole numbers, so the sum does the rounding.
  return std::bit_cast<int>(x + 0x1.8p23F) - std::bit_cast<int>(0x1.8p23F);
}

// In nvfp4, the scale of a group whose largest weight is `peak`, and the code of one of its weights.
constexpr unsigned group_scale_code(float peak, float scale) {
  return fp8_code(peak / (kLargestFp4 * scale));
}

constexpr unsigned group_code(float weight, unsigned group_scale, float scale) {
  return group_scale == 0 ? 0 : fp4_code(weight / (fp8_value(group_scale) * scale));
}

}  // namespace ratoon
