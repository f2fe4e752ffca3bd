// The kernels under a linear layer. Each multiplies some rows by some panels of a matrix.
#pragma once

#include "device/cpu/panels.h"

namespace ratoon::cpu {

constexpr int kTileRows = 240;
constexpr int kTileCols = 256;

// A tile that starts inside a panel takes one more, and rows are padded so that they do not share cache sets.
using SumRow = float[kTileCols + kPanel + 16];

// The first panel's sums go to the first columns.
struct ProductTile {
  const Matrix& matrix;
  int first_panel;
  int panels;
  int rows;
  SumRow* sums;
};

constexpr std::size_t kProductScratchBytes = 400 << 10;

// Float32 rows, `stride` elements apart, by weights of any format.
void float_product(const float* x, std::int64_t stride, const ProductTile& tile, void* scratch);

struct RoundedBlock {
  std::int8_t codes[kInputBlock];
  float scale;
  int correction;  // cancels kInt8Offset in a sum of products with these codes
};

void round_row(const float* x, int count, RoundedBlock* out);
// Rounded rows, end to end, by int8 weights.
void int8_product(const RoundedBlock* x, const ProductTile& tile);

}  // namespace ratoon::cpu
