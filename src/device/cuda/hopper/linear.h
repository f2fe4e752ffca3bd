// Products on Hopper's asynchronous tensor cores: of 16-bit values and weights, or of FP8 codes and weights.
#pragma once

#include <cuda.h>

#include <array>

#include "device/cuda/linear.h"

namespace ratoon::cuda::hopper {

constexpr int kTileRows = 128;
constexpr int kStepBytes = 128;  // of each row, in one step along the inputs
// A tile has two halves of so many outputs. They are neighbours, or else a GLU's gates and ups.
inline constexpr std::array kHalves = {32, 48, 64, 72, 96, 104, 128, 136};
// In outputs. A wider tile takes an instruction for each half, and so reads x twice.
constexpr int kWidestInstruction = 256;

struct Tiling {
  int half = 0;
  int cluster = 1;  // 2 if blocks work in pairs, one tile above the other, and share their weights
  int splits = 1;   // of the inputs; with several, the result is Partials
  int blocks = 0;

  int cols(const ProductCall& call) const { return call.gated() ? half : 2 * half; }
  int row_groups(const ProductCall& call) const { return ceil_div(call.x.rows, cluster * kTileRows); }
  int items(const ProductCall& call) const {
    return row_groups(call) * ceil_div(call.out.cols, cols(call)) * splits;
  }
};

inline int steps_of(const ProductCall& call) {
  return ceil_div(static_cast<int>(call.w.row_bytes()), kStepBytes);
}

// The fastest by an estimate. Splits change the rounding, so nothing is timed.
Tiling plan(const ProductCall& call, int multiprocessors, std::size_t room_for_partials, bool norm_follows);

void multiply(const Queue& queue, const ProductCall& call, const Tiling& tiling, void* partials);

constexpr int kShortRows = 64;
constexpr int kShortOutputs = 64;  // of a tile

// For up to kShortRows rows of 16 bits, and weights that are plain or FP8 with a scale for each row.
void multiply_short(const Queue& queue, const ProductCall& call, int multiprocessors);

// Describes rows of bytes to the copy engine, in boxes of `height` by kStepBytes.
CUtensorMap map_of(const void* data, int rows, std::size_t row_bytes, std::size_t stride, int height);

}  // namespace ratoon::cuda::hopper
