#pragma once

#include <vector>

#include "core/weight_format.h"

namespace ratoon {

// Rows of weights in host memory, laid out as checkpoints store them. All but `scales` may be unaligned.
struct HostMatrix {
  HostMatrix() = default;
  HostMatrix(const Tensor& plain)
      : format{.type = plain.type}, rows(plain.rows), cols(plain.cols), values(plain) {}

  WeightFormat format;
  int rows = 0;
  int cols = 0;
  Tensor values;                        // if plain
  const std::uint8_t* codes = nullptr;  // [rows][code_bytes()]; in nvfp4 an even input has the low half
  const std::uint8_t* group_scales = nullptr;  // [rows][cols / kGroup], in nvfp4
  // [rows][format.scales_per_row(cols)], however few were stored. Scales are finite and not negative.
  const float* scales = nullptr;
  std::vector<Buffer> memory;

  std::size_t code_bytes() const { return format.encoding == Encoding::nvfp4 ? cols / 2 : cols; }
  HostMatrix slice_rows(int first, int count) const;
  // The numbers that a row stands for.
  void decode(int row, float* out) const;
};

}  // namespace ratoon
