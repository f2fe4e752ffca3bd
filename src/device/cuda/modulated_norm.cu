#include "device/cuda/cuda_device.h"
#include "device/cuda/operand.cuh"

namespace ratoon::cuda {
namespace {

constexpr int kMostThreads = 512;
constexpr int kMostEights = kWidestCodes / 8 / kMostThreads;

// block_reduce has one buffer for each type, and this kernel sums twice.
struct SecondSum : Sum {};

struct Terms {
  Floats<8> gates, weights, biases;
};

// A block for each row. A thread holds `Count` eights of it.
template <class T, int Count>
__global__ void __launch_bounds__(kMostThreads)
    modulated_norm_kernel(Rows<T> x, Rows<T> delta, Rows<float> gate, Rows<float> weight, Rows<float> bias,
                          bool centred, float epsilon, OperandView<T> out) {
  const int row = blockIdx.x;
  const auto for_each_eight = [&](auto f) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const int col = (threadIdx.x + i * blockDim.x) * 8;
      if (col < out.cols) f(i, col);
    }
  };
  const auto terms_at = [&](int col) {
    return Terms{gate.data != nullptr ? gate.load(0, col) : Floats<8>{1, 1, 1, 1, 1, 1, 1, 1},
                 weight.load(0, col), bias.data != nullptr ? bias.load(0, col) : Floats<8>{}};
  };
  const Terms first = terms_at(min(static_cast<int>(threadIdx.x) * 8, out.cols - 8));
  wait_for_inputs();

  Pack<T, 8> eights[Count] = {};
  float sum = 0;
  for_each_eight([&](int i, int col) {
    const Pack<T, 8> stored = x.fetch(row, col);
    const Pack<T, 8> added = delta.data != nullptr ? delta.fetch(row, col) : Pack<T, 8>{};
    Floats<8> values = cast<float>(stored);
    if (delta.data != nullptr) {
      const Floats<8> change = cast<float>(added);
      const Floats<8> gates = i == 0 ? first.gates : terms_at(col).gates;
#pragma unroll
      for (int j = 0; j < 8; ++j) values.values[j] += change.values[j] * gates.values[j];
      x.store(row, col, values);
    }
    eights[i] = cast<T>(values);
#pragma unroll
    for (const T value : eights[i].values) sum += float(value);
  });
  const float mean = centred ? block_reduce(sum, Sum()) / out.cols : 0;

  float squares = 0;
  for_each_eight([&](int i, int /*col*/) {
#pragma unroll
    for (const T value : eights[i].values) squares = fmaf(float(value) - mean, float(value) - mean, squares);
  });
  const float factor = rsqrtf(block_reduce(squares, SecondSum()) / out.cols + epsilon);

  for_each_eight([&](int i, int col) {
    const Terms terms = i == 0 ? first : terms_at(col);
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      T& value = eights[i].values[j];
      value = T((float(value) - mean) * factor * terms.weights.values[j] + terms.biases.values[j]);
    }
  });
  out.store(row, threadIdx.x * 8, eights);
}

}  // namespace

void CudaDevice::modulated_norm(Tensor x, Tensor delta, Tensor gate, const Modulation& by, Norm kind,
                                float epsilon, Operand out) {
  if (x.cols > kWidestCodes)
    throw DeviceError("a GPU normalises rows of at most " + std::to_string(kWidestCodes) + " values");
  const int count = x.cols <= 8 * kMostThreads ? 1 : kMostEights;
  const LaunchShape shape{1U * x.rows, 1U * round_up(ceil_div(x.cols, 8 * count), 32)};
  with_type(x.type, [&]<class T>(T) {
    launch(queue(), "modulated norm",
           count == 1 ? modulated_norm_kernel<T, 1> : modulated_norm_kernel<T, kMostEights>, shape, x, delta,
           gate, by.weight, by.bias, kind == Norm::layer, epsilon, out);
  });
}

}  // namespace ratoon::cuda
