// tq4's rotation. A head lies across `lanes` neighbouring lanes, 8 elements in each, and the whole warp takes
// part.
#pragma once

#include "device/cuda/kernel.cuh"
#include "device/kv_codes.h"

namespace ratoon::cuda {

__device__ inline void flip(Floats<8>& x, int lanes) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (tq4_flips(threadIdx.x % lanes * 8 + i)) x.values[i] = -x.values[i];
  }
}

__device__ inline void hadamard(Floats<8>& x, int lanes) {
#pragma unroll
  for (int step = 1; step < 8; step *= 2) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i & step) continue;
      const float low = x.values[i];
      x.values[i] = low + x.values[i | step];
      x.values[i | step] = low - x.values[i | step];
    }
  }
  for (int step = 1; step < lanes; step *= 2) {
#pragma unroll
    for (float& value : x.values)
      value = __shfl_xor_sync(kAllLanes, value, step) + (threadIdx.x & step ? -value : value);
  }
  const float factor = 1 / sqrtf(static_cast<float>(8 * lanes));
#pragma unroll
  for (float& value : x.values) value *= factor;
}

__device__ inline void rotate_head(Floats<8>& x, int lanes) {
  flip(x, lanes);
  hadamard(x, lanes);
}

__device__ inline void unrotate_head(Floats<8>& x, int lanes) {
  hadamard(x, lanes);
  flip(x, lanes);
}

}  // namespace ratoon::cuda
