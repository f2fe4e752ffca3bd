// The kernels under a linear layer. Each multiplies some rows by some panels of a matrix.
#pragma once

#include "device/cpu/panels.h"

namespace ratoon::cpu {

// Where float32 results go, in whole panels.
struct Sums {
  float* data;
  std::int64_t stride;

  float* row(int index) const { return data + index * stride; }
  Sums from(int first_row, int col) const { return {row(first_row) + col, stride}; }
};

struct ProductTile {
  const Matrix& matrix;
  int first_panel;
  int panels;
  int rows;
  Sums sums;
};

// Float32 rows, `stride` elements apart, by weights of any format.
void float_product(const float* x, std::int64_t stride, const ProductTile& tile);

struct RoundedBlock {
  std::int8_t codes[kInputBlock];
  float scale;
  int correction;  // cancels kInt8Offset in a sum of products with these codes
};

void round_row(const float* x, int count, RoundedBlock* out);
// Rounded rows, end to end, by int8 weights.
void int8_product(const RoundedBlock* x, const ProductTile& tile);

}  // namespace ratoon::cpu
