// Products in float32, the type to check others against. Each output sums along its inputs in order, as on
// the CPU, so a row's result does not depend on the size of the pass. cuBLASLt's does.
#include "device/cuda/cuda_device.h"
#include "device/cuda/kernel.cuh"

namespace ratoon::cuda {
namespace {

constexpr int kTile = 64;
constexpr int kDepth = 16;

// A thread loads 4 inputs of one row of each operand, and sums 4 by 4 outputs.
__global__ void __launch_bounds__(256) linear_kernel(Rows<float> x, Rows<float> w, const float* bias,
                                                     Rows<float> out, int rows, int inputs, int outputs) {
  __shared__ Floats<4> tiles[2][kDepth][kTile / 4 + 1];
  const int row_tiles = ceil_div(rows, kTile);
  const int first_row = blockIdx.x % row_tiles * kTile;
  const int first_output = blockIdx.x / row_tiles * kTile;
  const int line = threadIdx.x / 4;
  const int part = threadIdx.x % 4 * 4;
  wait_for_inputs();

  float sums[4][4] = {};
  for (int k = 0; k < inputs; k += kDepth) {
    const bool inside = k + part < inputs;
    const Floats<4> left =
        inside && first_row + line < rows ? x.load<4>(first_row + line, k + part) : Floats<4>{};
    const Floats<4> right =
        inside && first_output + line < outputs ? w.load<4>(first_output + line, k + part) : Floats<4>{};
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      tiles[0][part + i][line / 4].values[line % 4] = left.values[i];
      tiles[1][part + i][line / 4].values[line % 4] = right.values[i];
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < kDepth; ++step) {
      const Floats<4> values = tiles[0][step][threadIdx.x / 16];
      const Floats<4> weights = tiles[1][step][threadIdx.x % 16];
#pragma unroll
      for (int i = 0; i < 16; ++i)
        sums[i / 4][i % 4] = fmaf(values.values[i / 4], weights.values[i % 4], sums[i / 4][i % 4]);
    }
  }
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int row = first_row + threadIdx.x / 16 * 4 + i / 4;
    const int output = first_output + threadIdx.x % 16 * 4 + i % 4;
    if (row < rows && output < outputs) *out.at(row, output) = sums[i / 4][i % 4] + (bias ? bias[output] : 0);
  }
}

}  // namespace

void CudaDevice::linear_in_float(const Tensor& x, const Matrix& w, const Tensor& out) {
  const unsigned tiles = ceil_div(x.rows, kTile) * ceil_div(w.outputs, kTile);
  launch(product_queue(), "linear", linear_kernel, {tiles, 256}, x, tensor_of(w),
         static_cast<const float*>(w.bias.data), out, x.rows, w.inputs, w.outputs);
}

}  // namespace ratoon::cuda
