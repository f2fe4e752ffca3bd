// Writing an Operand. Its codes are E4M3, [rows][cols], and then their scales, [block][rows].
#pragma once

#include "device/cuda/kernel.cuh"

namespace ratoon::cuda {

// So many lanes hold a block of a row, 8 values each.
constexpr int kBlockLanes = kScaleBlock / 8;
// Products divide by scales.
constexpr float kLeastScale = 1e-12F;

__device__ inline float block_scale(float peak) { return fmaxf(peak * (1 / kLargestFp8), kLeastScale); }

__device__ inline std::uint32_t fp8_pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
  std::uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return fp8_code(low) | fp8_code(high) << 8;
#endif
}

template <class T>
struct OperandView {
  Rows<T> values;
  int rows, cols;
  std::uint8_t* codes;
  bool only_codes;

  OperandView(const Operand& x)
      : values(x),
        rows(x.rows),
        cols(x.cols),
        codes(static_cast<std::uint8_t*>(x.codes)),
        only_codes(x.only_codes) {}

  __device__ std::uint8_t* code_at(int row, int col) const { return codes + std::int64_t{row} * cols + col; }
  __device__ float* scale_at(int row, int block) const {
    return reinterpret_cast<float*>(code_at(rows, 0)) + block * rows + row;
  }

  // Where there are codes, all the lanes of a block must call it, those past its end with zeros.
  __device__ void store(int row, int col, Floats<8> x, bool inside) const {
    if (inside && !only_codes) values.store(row, col, x);
    if (codes == nullptr) return;
    x = cast<float>(cast<T>(x));
    const float scale = block_scale(half_warp_reduce(largest(x), Max()));
    if (!inside) return;
    const float factor = __fdividef(1, scale);
    const auto four = [&](int i) {
      return fp8_pair(x.values[i] * factor, x.values[i + 1] * factor) |
             fp8_pair(x.values[i + 2] * factor, x.values[i + 3] * factor) << 16;
    };
    *reinterpret_cast<uint2*>(code_at(row, col)) = {four(0), four(4)};
    if (col % kScaleBlock == 0) *scale_at(row, col / kScaleBlock) = scale;
  }
};

}  // namespace ratoon::cuda
