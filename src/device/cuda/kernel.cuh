// What every kernel uses.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "device/cuda/runtime.h"

namespace ratoon::cuda {

constexpr unsigned kAllLanes = 0xffffffff;

// Calls f with a value of the element type.
template <class F>
void with_type(DType type, F f) {
  if (type == DType::float32) f(float{});
  if (type == DType::float16) f(__half{});
  if (type == DType::bfloat16) f(__nv_bfloat16{});
}

template <class F>
void with_half_type(DType type, F f) {
  type == DType::float16 ? f(__half{}) : f(__nv_bfloat16{});
}

template <class... Parameters>
void launch(const Queue& queue, const char* name, void (*kernel)(Parameters...), LaunchShape shape,
            std::type_identity_t<Parameters>... arguments) {
  void* pointers[] = {&arguments...};
  queue.launch(name, reinterpret_cast<const void*>(kernel), shape, pointers);
}

// A thread for each of `count` items, which it finds with thread_item.
inline LaunchShape threads_for(std::int64_t count) {
  return {static_cast<unsigned>(ceil_div<std::int64_t>(count, 256)), 256};
}

__device__ inline unsigned thread_item() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Kernels overlap. One starts once the one before has let it, and then waits for that one's end, and so for
// the ends of all before, until it touches what another may write. The host's work lists and the weights need
// no wait.
__device__ inline void let_next_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

__device__ inline void wait_for_last() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Letting the next start first hides the time that a launch takes, and lets a product begin on its weights.
__device__ inline void wait_for_inputs() {
  let_next_start();
  wait_for_last();
}

// Into the cache that all blocks share, so what another then writes is still seen.
__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

__device__ inline float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
__device__ inline float times_sigmoid(float x, float of) { return __fdividef(x, 1 + __expf(-of)); }
__device__ inline float silu(float x) { return times_sigmoid(x, x); }

// N elements that move in one access.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T values[N];
};

template <int N>
using Floats = Pack<float, N>;

template <class To, class From, int N>
__device__ Pack<To, N> cast(const Pack<From, N>& from) {
  Pack<To, N> to;
#pragma unroll
  for (int i = 0; i < N; ++i) to.values[i] = To(float(from.values[i]));
  return to;
}

__device__ inline float largest(const Floats<8>& x) {
  float size = 0;
#pragma unroll
  for (const float value : x.values) size = fmaxf(size, fabsf(value));
  return size;
}

__device__ inline float sum_of_squares(const Floats<8>& x) {
  float sum = 0;
#pragma unroll
  for (const float value : x.values) sum = fmaf(value, value, sum);
  return sum;
}

// A Tensor as a kernel sees it.
template <class T>
struct Rows {
  T* data;
  std::int64_t stride;

  __host__ __device__ Rows(const Tensor& tensor)
      : data(static_cast<T*>(tensor.data)), stride(tensor.stride) {}

  __device__ T* at(int row, int col = 0) const { return data + row * stride + col; }

  // Converting waits for the values, so a kernel fetches all that it needs before it converts any.
  template <int N = 8>
  __device__ Pack<T, N> fetch(int row, int col) const {
    return *reinterpret_cast<const Pack<T, N>*>(at(row, col));
  }

  template <int N = 8>
  __device__ Floats<N> load(int row, int col) const {
    return cast<float>(fetch<N>(row, col));
  }

  template <int N>
  __device__ void store(int row, int col, const Floats<N>& values) const {
    *reinterpret_cast<Pack<T, N>*>(at(row, col)) = cast<T>(values);
  }
};

struct Sum {
  static constexpr float kNothing = 0;
  __device__ float operator()(float a, float b) const { return a + b; }
};
struct Max {
  static constexpr float kNothing = -INFINITY;
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Over each group of `Lanes` lanes. All of them get the result.
template <int Lanes = 32, class Combine>
__device__ float warp_reduce(float value, Combine combine) {
#pragma unroll
  for (int step = Lanes / 2; step > 0; step /= 2)
    value = combine(value, __shfl_xor_sync(kAllLanes, value, step));
  return value;
}

// Over a block of whole warps, in a fixed order. A kernel may call it once for each Combine.
template <class Combine>
__device__ float block_reduce(float value, Combine combine) {
  __shared__ float partial[32];
  value = warp_reduce(value, combine);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  value = threadIdx.x % 32 < blockDim.x / 32 ? partial[threadIdx.x % 32] : Combine::kNothing;
  return warp_reduce(value, combine);
}

}  // namespace ratoon::cuda
