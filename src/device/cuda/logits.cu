#include "device/cuda/cuda_device.h"
#include "device/cuda/matrix.cuh"

namespace ratoon::cuda {
namespace {

template <class T>
__global__ void pick_kernel(Rows<T> hidden, MatrixView head, const int* rows, const int* tokens, float* out) {
  wait_for_inputs();
  float sum = 0;
  for (int col = threadIdx.x * 8; col < head.inputs; col += blockDim.x * 8) {
    const Floats<8> state = hidden.load(rows[blockIdx.x], col);
    const Floats<8> weights = load_weights<T>(head, tokens[blockIdx.x], col);
#pragma unroll
    for (int i = 0; i < 8; ++i) sum += state.values[i] * weights.values[i];
  }
  sum = block_reduce(sum, Sum());
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

__global__ void log_sum_exp_kernel(Rows<float> logits, int count, float temperature, float* peak,
                                   float* out) {
  wait_for_inputs();
  const float* row = logits.at(blockIdx.x);
  float highest = -INFINITY;
  for (int i = threadIdx.x; i < count; i += blockDim.x) highest = fmaxf(highest, row[i]);
  highest = block_reduce(highest, Max());
  float sum = 0;
  for (int i = threadIdx.x; i < count; i += blockDim.x) sum += expf((row[i] - highest) / temperature);
  sum = block_reduce(sum, Sum());
  if (threadIdx.x > 0) return;
  peak[blockIdx.x] = highest;
  out[blockIdx.x] = logf(sum);
}

}  // namespace

void CudaDevice::pick_logits(Tensor hidden, const Matrix& head, Indices rows, Indices tokens, float* out) {
  with_type(hidden.type, [&]<class T>(T) {
    launch(queue(), "pick_logits", pick_kernel<T>, {static_cast<unsigned>(rows.size()), 256}, hidden, head,
           rows.data(), tokens.data(), out);
  });
}

void CudaDevice::log_sum_exp(Tensor logits, float temperature, float* peak, float* out) {
  launch(queue(), "log_sum_exp", log_sum_exp_kernel, {static_cast<unsigned>(logits.rows), 1024}, logits,
         logits.cols, temperature, peak, out);
}

}  // namespace ratoon::cuda
