// Writing an Operand. Its codes are E4M3, [rows][cols], and then a float32 scale for each row.
#pragma once

#include "device/cuda/kernel.cuh"

namespace ratoon::cuda {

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
  __device__ float* scales() const { return reinterpret_cast<float*>(code_at(rows, 0)); }

  // A thread's eights, from `first` on and a block's width apart. Where there are codes, the block must hold
  // the whole row, with zeros past its end.
  template <int Count>
  __device__ __forceinline__ void store(int row, int first, const Pack<T, 8> (&eights)[Count]) const {
    const auto col = [&](int i) { return first + i * 8 * static_cast<int>(blockDim.x); };
    float peak = 0;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (col(i) < cols && !only_codes) *reinterpret_cast<Pack<T, 8>*>(values.at(row, col(i))) = eights[i];
      peak = fmaxf(peak, largest(cast<float>(eights[i])));
    }
    if (codes == nullptr) return;
    const float scale = row_scale(Encoding::fp8, block_reduce(peak, Max()));
    if (threadIdx.x == 0) scales()[row] = scale;
    const float factor = __fdividef(1, scale);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const auto two = [&](int j) {
        return fp8_pair(float(eights[i].values[j]) * factor, float(eights[i].values[j + 1]) * factor);
      };
      if (col(i) < cols)
        *reinterpret_cast<uint2*>(code_at(row, col(i))) = {two(0) | two(2) << 16, two(4) | two(6) << 16};
    }
  }
};

}  // namespace ratoon::cuda
