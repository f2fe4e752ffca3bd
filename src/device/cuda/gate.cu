// The steps just before a product that reads a mixer's or an MLP's result. Each writes that Operand.
#include "device/cuda/cuda_device.h"
#include "device/cuda/operand.cuh"

namespace ratoon::cuda {
namespace {

enum class Step { none, sigmoid, silu, norm_silu };

// out = x times a function of y. Half a warp has a block of a row, which is also the norm's group.
template <class T, Step kStep>
__global__ void gate_kernel(Rows<T> x, Rows<T> y, Rows<float> weight, float epsilon, OperandView<T> out) {
  const unsigned lanes = round_up(out.cols, kScaleBlock) / 8;
  const int row = thread_item() / lanes;
  const int col = thread_item() % lanes * 8;
  const bool inside = row < out.rows && col < out.cols;
  Floats<8> weights{};
  if (kStep == Step::norm_silu) weights = weight.load(0, col % kScaleBlock);
  wait_for_inputs();
  Floats<8> values{}, gates{};
  if (inside) values = x.load(row, col);
  if (inside && kStep != Step::none) gates = y.load(row, col);
  if (kStep == Step::norm_silu) {
    const float factor = rsqrtf(half_warp_reduce(sum_of_squares(values), Sum()) / kScaleBlock + epsilon);
#pragma unroll
    for (int i = 0; i < 8; ++i)
      values.values[i] = float(T(float(T(values.values[i] * factor)) * weights.values[i]));
  }
#pragma unroll
  for (int i = 0; i < 8 && kStep != Step::none; ++i)
    values.values[i] *= kStep == Step::sigmoid ? sigmoid(gates.values[i]) : silu(gates.values[i]);
  out.store(row, col, values, inside);
}

template <Step kStep>
void run(const Queue& queue, const char* name, const Tensor& x, const Tensor& y, const Operand& out,
         const Tensor& weight = {}, float epsilon = 0) {
  with_type(x.type, [&]<class T>(T) {
    launch(queue, name, gate_kernel<T, kStep>,
           threads_for(std::int64_t{x.rows} * (round_up(x.cols, kScaleBlock) / 8)), x, y, weight, epsilon,
           out);
  });
}

}  // namespace

void CudaDevice::encode(Operand x) {
  x.only_codes = true;
  if (x.codes != nullptr) run<Step::none>(product_queue(), "encode", x, {}, x);
}

void CudaDevice::gate(Operand x, Tensor y, Gate kind) {
  kind == Gate::sigmoid ? run<Step::sigmoid>(queue(), "gate", x, y, x)
                        : run<Step::silu>(queue(), "gate", x, y, x);
}

void CudaDevice::norm_gate(Operand x, Tensor weight, float epsilon, Tensor y) {
  if (weight.cols != kScaleBlock) return Device::norm_gate(x, weight, epsilon, y);
  run<Step::norm_silu>(queue(), "norm and gate", x, y, x, weight, epsilon);
}

void CudaDevice::swiglu(const Tensor& both, const Operand& out) {
  run<Step::silu>(queue(), "swiglu", both.slice_cols(out.cols, out.cols), both.slice_cols(0, out.cols), out);
}

}  // namespace ratoon::cuda
