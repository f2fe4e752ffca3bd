// What becomes of a tile's sums: scales and biases, activations, and the way to memory.
#pragma once

#include "device/cuda/linear.h"
#include "device/cuda/mma.cuh"
#include "device/cuda/operand.cuh"

namespace ratoon::cuda::hopper {

// Within each four lanes, lane t trades word i for lane i's word t.
__device__ __forceinline__ void transpose_in_quad(std::uint32_t (&words)[4]) {
#pragma unroll
  for (int step = 1; step <= 2; ++step) {
    const bool upper = (threadIdx.x & step) != 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((i & step) != 0) continue;
      const std::uint32_t got = __shfl_xor_sync(kAllLanes, upper ? words[i] : words[i + step], step);
      words[i] = upper ? got : words[i];
      words[i + step] = upper ? words[i + step] : got;
    }
  }
}

struct ColumnTerms {
  float scale, bias;
};

// A lane's share of a tile. For each 8 columns it has two of row `row`, and then those of the row 8 below.
template <class T, int Half>
struct Sums {
  static constexpr int kEights = Half / 8;  // in a half

  int row;
  float values[Half] = {};

  __device__ float* pair(int eight, int below) { return &values[4 * eight + 2 * below]; }

  // Each sum times its row's and its column's scale, plus its column's bias.
  __device__ __forceinline__ void adjust(const float (&row_scales)[2], const ColumnTerms* columns) {
#pragma unroll
    for (int eight = 0; eight < 2 * kEights; ++eight) {
      const auto both =
          *reinterpret_cast<const Pack<ColumnTerms, 2>*>(&columns[8 * eight + threadIdx.x % 4 * 2]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& sum = values[4 * eight + i];
        sum = fmaf(sum, row_scales[i / 2] * both.values[i % 2].scale, both.values[i % 2].bias);
      }
    }
  }

  // One half. The rough sigmoid takes half the time, and is far finer than FP8.
  template <bool kRough>
  __device__ __forceinline__ void activate(Epilogue epilogue, int half) {
#pragma unroll
    for (int i = half * Half / 2; i < (half + 1) * Half / 2; ++i) {
      const float curve = curve_of(epilogue, values[i]);
      if (kRough) {
        float swing;
        asm("tanh.approx.f32 %0, %1;" : "=f"(swing) : "f"(0.5F * curve));
        values[i] = fmaf(0.5F * values[i], swing, 0.5F * values[i]);
      } else {
        values[i] = times_sigmoid(values[i], curve);
      }
    }
  }

  // Leaves its results in the first half.
  __device__ __forceinline__ void gate() {
#pragma unroll
    for (int i = 0; i < Half / 2; ++i) values[i] *= values[Half / 2 + i];
  }

  template <int Eights>
  __device__ __forceinline__ void store(const OperandView<T>& out, int col) {
#pragma unroll
    for (int below = 0; below < 2; ++below) {
      T* to = out.values.at(row + 8 * below, col + threadIdx.x % 4 * 8);
#pragma unroll
      for (int first = 0; first < Eights; first += 4) {
        std::uint32_t words[4] = {};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (first + i < Eights)
            words[i] = pack_pair<T>(pair(first + i, below)[0], pair(first + i, below)[1]);
        }
        transpose_in_quad(words);
        const int eight = first + threadIdx.x % 4;
        if (row + 8 * below < out.rows && eight < Eights && col + 8 * eight < out.cols)
          *reinterpret_cast<uint4*>(to + 8 * first) = {words[0], words[1], words[2], words[3]};
      }
    }
  }

  __device__ __forceinline__ void store_floats(float* part, int rows, int cols, int col) {
#pragma unroll
    for (int below = 0; below < 2; ++below) {
      float* to = part + (row + 8 * below) * cols + col + threadIdx.x % 4 * 2;
#pragma unroll
      for (int eight = 0; eight < 2 * kEights; ++eight) {
        if (row + 8 * below < rows && col + 8 * eight < cols)
          *reinterpret_cast<float2*>(to + 8 * eight) = {pair(eight, below)[0], pair(eight, below)[1]};
      }
    }
  }
};

}  // namespace ratoon::cuda::hopper
