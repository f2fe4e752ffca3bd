#include "device/cuda/cuda_device.h"
#include "device/cuda/kernel.cuh"

namespace ratoon::cuda {
namespace {

struct Product {
  __device__ float operator()(float x, float y) const { return x * y; }
};
struct Silu {
  __device__ float operator()(float x, float /*unused*/) const { return silu(x); }
};

struct Gelu {
  __device__ float operator()(float x, float /*unused*/) const {
    return times_sigmoid(x, curve_of(Epilogue::gelu, x));
  }
};
struct GeluProduct {
  __device__ float operator()(float x, float y) const { return Gelu()(x, y) * y; }
};

struct ExactGelu {
  __device__ float operator()(float x, float /*unused*/) const { return x * normcdff(x); }
};
// Unlike fmaxf, it keeps a NaN.
struct Relu {
  __device__ float operator()(float x, float /*unused*/) const { return x < 0 ? 0 : x; }
};

// out = combine(x, y), where y repeats along a row if it is narrower.
template <class T, class Y, class Combine>
__global__ void combine_kernel(Rows<T> x, Rows<Y> y, int y_cols, Rows<T> out, int rows, unsigned packs) {
  const int row = thread_item() / packs;
  const int col = thread_item() % packs * 8;
  wait_for_inputs();
  if (row >= rows) return;
  Floats<8> left = x.load(row, col);
  const Floats<8> right = y.load(row, col < y_cols ? col : col % y_cols);
#pragma unroll
  for (int i = 0; i < 8; ++i) left.values[i] = Combine()(left.values[i], right.values[i]);
  out.store(row, col, left);
}

template <class Combine, bool kFloatY = false>
void combine(const Queue& queue, const char* name, const Tensor& x, const Tensor& y, const Tensor& out) {
  with_type(x.type, [&]<class T>(T) {
    launch(queue, name, combine_kernel<T, std::conditional_t<kFloatY, float, T>, Combine>,
           threads_for(std::int64_t{x.rows} * (x.cols / 8)), x, y, y.cols, out, x.rows, x.cols / 8);
  });
}

}  // namespace

void CudaDevice::add(Tensor x, Tensor y) { combine<Sum>(queue(), "add", x, y, x); }

void CudaDevice::multiply(Tensor x, Tensor y) { combine<Product>(queue(), "multiply", x, y, x); }

void CudaDevice::silu(Tensor x, Tensor out) { combine<Silu>(queue(), "silu", x, x, out); }

void CudaDevice::gelu(Tensor x, Tensor factors, Tensor out) {
  factors ? combine<GeluProduct>(queue(), "gelu", x, factors, out)
          : combine<Gelu>(queue(), "gelu", x, x, out);
}

void CudaDevice::activate(Tensor x, Activation kind) {
  kind == Activation::relu ? combine<Relu>(queue(), "relu", x, x, x)
                           : combine<ExactGelu>(queue(), "exact gelu", x, x, x);
}

void CudaDevice::scale(Tensor x, Tensor weight) {
  weight.stride = 0;
  combine<Product, true>(queue(), "scale", x, weight, x);
}

}  // namespace ratoon::cuda
