#include <algorithm>

#include "device/cuda/cuda_device.h"
#include "device/cuda/operand.cuh"

namespace ratoon::cuda {
namespace {

constexpr unsigned kMostThreads = 768;

// What a norm adds first: a product's result, as it was written or in parts.
enum class Add { nothing, whole, parts };

template <class T>
struct Delta {
  Rows<T> whole;
  Partials partials;
  int rows, cols;

  __device__ Floats<8> total(int row, int col) const {
    return partials.narrow ? total_of<T>(row, col) : total_of<float>(row, col);
  }

  template <class Part>
  __device__ Floats<8> total_of(int row, int col) const {
    constexpr int kBatch = 16 / sizeof(Part);  // of parts, whose loads wait together
    const Part* start = static_cast<const Part*>(partials.sums) + row * cols + col;
    Floats<8> sums{};
#pragma unroll 1
    for (int first = 0; first < partials.count; first += kBatch) {
      Pack<Part, 8> parts[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < partials.count)
          parts[i] = *reinterpret_cast<const Pack<Part, 8>*>(start + (first + i) * rows * cols);
      }
#pragma unroll
      for (int i = 0; i < 8 * kBatch; ++i) sums.values[i % 8] += float(parts[i / 8].values[i % 8]);
    }
    return cast<float>(cast<T>(sums));
  }
};

template <class T>
__global__ void add_partials_kernel(Delta<T> delta) {
  const int row = thread_item() / (delta.cols / 8);
  const int col = thread_item() % (delta.cols / 8) * 8;
  wait_for_inputs();
  if (row < delta.rows) delta.whole.store(row, col, delta.total(row, col));
}

// A block for each group of each row. A thread keeps its first 8 elements, and in a wide group reads the
// others twice.
template <class T, Add kAdd, bool kScale, bool kWide>
__global__ void __launch_bounds__(kMostThreads, kWide || kAdd == Add::parts ? 1 : 2)
    norm_kernel(Rows<T> x, Delta<T> delta, Rows<float> weight, int group, unsigned groups, float epsilon,
                OperandView<T> out) {
  const int row = blockIdx.x / groups;
  const int start = blockIdx.x % groups * group;
  const int first = threadIdx.x * 8;
  Floats<8> kept{};
  Floats<8> weights{};
  if (kScale && first < group) weights = weight.load(0, first);
  wait_for_inputs();

  float squares = 0;
#pragma unroll 1
  for (int col = first; col < group; col += blockDim.x * 8) {
    const Pack<T, 8> stored = x.fetch(row, start + col);
    const Floats<8> change = kAdd == Add::parts   ? delta.total(row, start + col)
                             : kAdd == Add::whole ? delta.whole.load(row, start + col)
                                                  : Floats<8>{};
    Floats<8> values = cast<float>(stored);
    if (kAdd != Add::nothing) {
#pragma unroll
      for (int i = 0; i < 8; ++i) values.values[i] += change.values[i];
      values = cast<float>(cast<T>(values));
      x.store(row, start + col, values);
    }
    squares += sum_of_squares(values);
    if (col == first) kept = values;
    if (!kWide) break;
  }
  const float factor = rsqrtf(block_reduce(squares, Sum()) / group + epsilon);

// Every thread takes the first turn, in which the block may meet.
#pragma unroll 1
  for (int col = first; col == first || col < group; col += blockDim.x * 8) {
    if (col != first) kept = x.load(row, start + col);
    if (kScale && col != first) weights = weight.load(0, col);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      kept.values[i] *= factor;
      if (kScale) kept.values[i] = float(T(kept.values[i])) * weights.values[i];
    }
    out.store(row, col < group ? start + col : out.cols, {cast<T>(kept)});
    if (!kWide) break;
  }
}

}  // namespace

void add_partials(const Queue& queue, Partials partials, const Tensor& out) {
  with_half_type(out.type, [&]<class T>(T) {
    launch(queue, "adding a product's parts", add_partials_kernel<T>,
           threads_for(std::int64_t{out.rows} * (out.cols / 8)), {out, partials, out.rows, out.cols});
  });
}

void CudaDevice::norm(Tensor x, Tensor delta, Tensor weight, int group, float epsilon, Operand out) {
  normalise(x, delta, {}, weight, group, epsilon, out);
}

void CudaDevice::normalise(const Tensor& x, const Tensor& delta, Partials partials, const Tensor& weight,
                           int group, float epsilon, const Operand& out) {
  const unsigned groups = x.cols / group;
  const LaunchShape shape{x.rows * groups, std::min(round_up(group / 8U, 32U), kMostThreads)};
  const bool wide = group > 8 * static_cast<int>(shape.threads);
  const bool holds_row = x.cols == group && !wide;
  with_type(x.type, [&]<class T>(T) {
    const auto of_width = [&]<bool kWide>() {
      if (partials.count > 0) return norm_kernel<T, Add::parts, true, kWide>;
      if (delta) return norm_kernel<T, Add::whole, true, kWide>;
      return weight ? norm_kernel<T, Add::nothing, true, kWide> : norm_kernel<T, Add::nothing, false, kWide>;
    };
    const auto kernel = wide ? of_width.template operator()<true>() : of_width.template operator()<false>();
    launch(queue(), "norm", kernel, shape, x, {delta, partials, x.rows, x.cols}, weight, group, groups,
           epsilon, holds_row ? out : Operand(out.values()));
  });
  if (!holds_row) encode(out);
}

}  // namespace ratoon::cuda
