// The steps just before a product that reads a mixer's or an MLP's result. Each writes that Operand.
#include <algorithm>

#include "device/cuda/cuda_device.h"
#include "device/cuda/operand.cuh"

namespace ratoon::cuda {
namespace {

enum class Step { none, sigmoid, silu, norm_silu };

constexpr int kNormGroup = 128;  // half a warp holds it

// out = x times a function of y. A thread has `Count` eights of a row.
template <class T, Step kStep, int Count>
__global__ void __launch_bounds__(1024) gate_kernel(Rows<T> x, Rows<T> y, Rows<float> weight, float epsilon,
                                                    unsigned row_blocks, OperandView<T> out) {
  const int row = blockIdx.x / row_blocks;
  const int first = (blockIdx.x % row_blocks * blockDim.x + threadIdx.x) * 8;
  Floats<8> weights{};
  if (kStep == Step::norm_silu) weights = weight.load(0, first % kNormGroup);
  wait_for_inputs();
  Pack<T, 8> eights[Count] = {}, gates[Count] = {};
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const int col = first + i * 8 * blockDim.x;
    if (col < out.cols) eights[i] = x.fetch(row, col);
    if (col < out.cols && kStep != Step::none) gates[i] = y.fetch(row, col);
  }
#pragma unroll
  for (int i = 0; i < Count && kStep != Step::none; ++i) {
    Floats<8> values = cast<float>(eights[i]);
    if (kStep == Step::norm_silu) {
      const float factor =
          rsqrtf(warp_reduce<kNormGroup / 8>(sum_of_squares(values), Sum()) / kNormGroup + epsilon);
#pragma unroll
      for (int j = 0; j < 8; ++j)
        values.values[j] = float(T(float(T(values.values[j] * factor)) * weights.values[j]));
    }
#pragma unroll
    for (int j = 0; j < 8; ++j)
      values.values[j] *=
          kStep == Step::sigmoid ? sigmoid(float(gates[i].values[j])) : silu(float(gates[i].values[j]));
    eights[i] = cast<T>(values);
  }
  out.store(row, first, eights);
}

template <Step kStep, int Count = 1>
void run(CudaDevice& device, const Queue& queue, const char* name, const Tensor& x, const Tensor& y,
         const Operand& out, const Tensor& weight = {}, float epsilon = 0) {
  const unsigned row_threads = round_up(ceil_div(x.cols, 8 * Count), 32);
  const unsigned threads = std::min(row_threads, out.codes != nullptr ? 1024U : 256U);
  const unsigned row_blocks = ceil_div(row_threads, threads);
  with_type(x.type, [&]<class T>(T) {
    launch(queue, name, gate_kernel<T, kStep, Count>, {x.rows * row_blocks, threads}, x, y, weight, epsilon,
           row_blocks, row_blocks == 1 ? out : Operand(out.values()));
  });
  if (row_blocks > 1) device.encode(out);
}

}  // namespace

void CudaDevice::encode(Operand x) {
  x.only_codes = true;
  if (x.codes == nullptr) return;
  if (x.cols <= 2048) return run<Step::none>(*this, product_queue(), "encode", x, {}, x);
  run<Step::none, kWidestCodes / 8 / 1024>(*this, product_queue(), "encode", x, {}, x);
}

void CudaDevice::gate(Operand x, Tensor y, Gate kind) {
  kind == Gate::sigmoid ? run<Step::sigmoid>(*this, queue(), "gate", x, y, x)
                        : run<Step::silu>(*this, queue(), "gate", x, y, x);
}

void CudaDevice::norm_gate(Operand x, Tensor weight, float epsilon, Tensor y) {
  if (weight.cols != kNormGroup) return Device::norm_gate(x, weight, epsilon, y);
  run<Step::norm_silu>(*this, queue(), "norm and gate", x, y, x, weight, epsilon);
}

void CudaDevice::swiglu(const Tensor& both, const Operand& out) {
  run<Step::silu>(*this, queue(), "swiglu", both.slice_cols(out.cols, out.cols), both.slice_cols(0, out.cols),
                  out);
}

}  // namespace ratoon::cuda
