#include <algorithm>

#include "device/cuda/cuda_device.h"
#include "device/cuda/kernel.cuh"

namespace ratoon::cuda {
namespace {

// block_reduce has one buffer for each type, and this kernel sums twice.
struct SecondSum : Sum {};

// A block for each row. A thread reads again only what it has itself written.
template <class T>
__global__ void modulated_norm_kernel(Rows<T> x, Rows<T> delta, Rows<float> gate, Rows<float> weight,
                                      Rows<float> bias, int cols, bool centred, float epsilon, Rows<T> out) {
  const int row = blockIdx.x;
  const int first = threadIdx.x * 8;
  const int step = blockDim.x * 8;
  wait_for_inputs();

  float sum = 0;
  for (int col = first; col < cols; col += step) {
    Floats<8> values = x.load(row, col);
    if (delta.data != nullptr) {
      const Floats<8> change = delta.load(row, col);
      const Floats<8> gates = gate.data != nullptr ? gate.load(0, col) : Floats<8>{1, 1, 1, 1, 1, 1, 1, 1};
#pragma unroll
      for (int i = 0; i < 8; ++i) values.values[i] += change.values[i] * gates.values[i];
      values = cast<float>(cast<T>(values));
      x.store(row, col, values);
    }
#pragma unroll
    for (const float value : values.values) sum += value;
  }
  const float mean = centred ? block_reduce(sum, Sum()) / cols : 0;

  float squares = 0;
  for (int col = first; col < cols; col += step) {
    const Floats<8> values = x.load(row, col);
#pragma unroll
    for (const float value : values.values) squares = fmaf(value - mean, value - mean, squares);
  }
  const float factor = rsqrtf(block_reduce(squares, SecondSum()) / cols + epsilon);

  for (int col = first; col < cols; col += step) {
    Floats<8> values = x.load(row, col);
    const Floats<8> weights = weight.load(0, col);
    const Floats<8> biases = bias.data != nullptr ? bias.load(0, col) : Floats<8>{};
#pragma unroll
    for (int i = 0; i < 8; ++i)
      values.values[i] = (values.values[i] - mean) * factor * weights.values[i] + biases.values[i];
    out.store(row, col, values);
  }
}

}  // namespace

void CudaDevice::modulated_norm(Tensor x, Tensor delta, Tensor gate, const Modulation& by, Norm kind,
                                float epsilon, Tensor out) {
  const LaunchShape shape{static_cast<unsigned>(x.rows), std::min(round_up(x.cols / 8U, 32U), 256U)};
  with_type(x.type, [&]<class T>(T) {
    launch(queue(), "modulated norm", modulated_norm_kernel<T>, shape, x, delta, gate, by.weight, by.bias,
           x.cols, kind == Norm::layer, epsilon, out);
  });
}

}  // namespace ratoon::cuda
