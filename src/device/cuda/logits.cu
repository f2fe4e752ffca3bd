#include <algorithm>

#include "device/cuda/cuda_device.h"
#include "device/cuda/matrix.cuh"

namespace ratoon::cuda {
namespace {

// The block works it out together.
template <class T>
__device__ float logit_of(Rows<T> hidden, int row, const MatrixView& head, int token) {
  float sum = 0;
  for (int col = threadIdx.x * 8; col < head.inputs; col += blockDim.x * 8) {
    const Floats<8> state = hidden.load(row, col);
    const Floats<8> weights = load_weights<T>(head, token, col);
#pragma unroll
    for (int i = 0; i < 8; ++i) sum += state.values[i] * weights.values[i];
  }
  return block_reduce(sum, Sum());
}

template <class T>
__global__ void pick_kernel(Rows<T> hidden, MatrixView head, const int* rows, const int* tokens, float* out) {
  wait_for_inputs();
  const float logit = logit_of(hidden, rows[blockIdx.x], head, tokens[blockIdx.x]);
  if (threadIdx.x == 0) out[blockIdx.x] = logit;
}

// Tokens are dealt to the blocks, so that the few likely ones seldom meet. Each block takes its highest.
template <class T>
__global__ void refine_kernel(Rows<T> hidden, MatrixView head, float* logits) {
  __shared__ int chosen;
  if (threadIdx.x == 0) chosen = blockIdx.x;
  wait_for_inputs();
  float highest = -INFINITY;
  int own = 0;
#pragma unroll 4
  for (int token = blockIdx.x + threadIdx.x * gridDim.x; token < head.outputs;
       token += blockDim.x * gridDim.x) {
    if (logits[token] > highest) highest = logits[own = token];
  }
  if (highest == block_reduce(highest, Max())) atomicMax(&chosen, own);
  __syncthreads();
  const float logit = logit_of(hidden, 0, head, chosen);
  if (threadIdx.x == 0) logits[chosen] = logit;
}

__global__ void log_sum_exp_kernel(Rows<float> logits, int count, float temperature, float* peak,
                                   float* out) {
  wait_for_inputs();
  const float* row = logits.at(blockIdx.x);
  float highest = -INFINITY;
#pragma unroll 8
  for (int i = threadIdx.x; i < count; i += blockDim.x) highest = fmaxf(highest, row[i]);
  highest = block_reduce(highest, Max());
  float sum = 0;
#pragma unroll 8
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

void CudaDevice::refine_logits(Tensor hidden, const Matrix& head, Tensor logits) {
  constexpr int kCandidates = 64;
  with_half_type(hidden.type, [&]<class T>(T) {
    launch(queue(), "refine_logits", refine_kernel<T>,
           {static_cast<unsigned>(std::min(kCandidates, head.outputs)), 1024}, hidden, head,
           static_cast<float*>(logits.data));
  });
}

void CudaDevice::log_sum_exp(Tensor logits, float temperature, float* peak, float* out) {
  launch(queue(), "log_sum_exp", log_sum_exp_kernel, {static_cast<unsigned>(logits.rows), 1024}, logits,
         logits.cols, temperature, peak, out);
}

}  // namespace ratoon::cuda
