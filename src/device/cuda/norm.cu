#include <algorithm>

#include "device/cuda/cuda_device.h"
#include "device/cuda/kernel.cuh"

namespace ratoon::cuda {
namespace {

// A block for each group of each row. A thread keeps its first 8 elements, and reads any others twice.
template <class T, bool kAdd, bool kScale>
__global__ void norm_kernel(Rows<T> x, Rows<T> delta, Rows<float> weight, int group, unsigned groups,
                            float epsilon, Rows<T> out) {
  const int row = blockIdx.x / groups;
  const int start = blockIdx.x % groups * group;
  const int first = threadIdx.x * 8;
  wait_for_inputs();

  Floats<8> kept{};
  Floats<8> weights{};
  if (kScale && first < group) weights = weight.load(0, first);
  float squares = 0;
  for (int col = first; col < group; col += blockDim.x * 8) {
    Floats<8> values = x.load(row, start + col);
    if (kAdd) {
      const Floats<8> change = delta.load(row, start + col);
#pragma unroll
      for (int i = 0; i < 8; ++i) values.values[i] += change.values[i];
      values = cast<float>(cast<T>(values));
      x.store(row, start + col, values);
    }
#pragma unroll
    for (const float value : values.values) squares += value * value;
    if (col == first) kept = values;
  }
  const float factor = rsqrtf(block_reduce(squares, Sum()) / group + epsilon);

  for (int col = first; col < group; col += blockDim.x * 8) {
    Floats<8> values = col == first ? kept : x.load(row, start + col);
#pragma unroll
    for (float& value : values.values) value *= factor;
    if (kScale) {
      if (col != first) weights = weight.load(0, col);
      values = cast<float>(cast<T>(values));
#pragma unroll
      for (int i = 0; i < 8; ++i) values.values[i] *= weights.values[i];
    }
    out.store(row, start + col, values);
  }
}

}  // namespace

void CudaDevice::norm(Tensor x, Tensor delta, Tensor weight, int group, float epsilon, Operand out) {
  const unsigned groups = x.cols / group;
  const LaunchShape shape{x.rows * groups, std::min(round_up(group / 8U, 32U), 512U)};
  with_type(x.type, [&]<class T>(T) {
    const auto kernel = delta    ? norm_kernel<T, true, true>
                        : weight ? norm_kernel<T, false, true>
                                 : norm_kernel<T, false, false>;
    launch(queue(), "norm", kernel, shape, x, delta, weight, group, groups, epsilon, out);
  });
}

}  // namespace ratoon::cuda
