#include <array>
#include <cmath>
#include <numeric>

#include "device/cpu/cpu_device.h"
#include "device/cpu/float_row.h"

namespace ratoon::cpu {
namespace {

float sum_of_squares(const float* x, int count) {
  // Explicit partial sums fix the order, yet let the compiler use vectors.
  constexpr int kLanes = 16;
  std::array<float, kLanes> sums{};
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += x[i + lane] * x[i + lane];
  }
  for (; i < count; ++i) sums[i % kLanes] += x[i] * x[i];
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

}  // namespace

void CpuDevice::norm(Tensor x, Tensor delta, Tensor weight, int group, float epsilon, Operand out) {
  for_rows(x.rows, x.cols, [&](int row) {
    FloatRow input(x, row);
    float* values = input.data();
    if (delta) {
      FloatRow change(delta, row);
      const float* changes = change.data();
#pragma omp simd
      for (int i = 0; i < x.cols; ++i) values[i] += changes[i];
      input.store();
    }
    FloatRow output(out, row);
    float* results = output.data();
    for (int first = 0; first < x.cols; first += group) {
      const float factor = 1 / std::sqrt(sum_of_squares(values + first, group) / group + epsilon);
#pragma omp simd
      for (int i = first; i < first + group; ++i) results[i] = values[i] * factor;
    }
    output.store();
    if (!weight) return;
    const auto* weights = static_cast<const float*>(weight.data);
    for (int first = 0; first < x.cols; first += group) {
#pragma omp simd
      for (int i = 0; i < group; ++i) results[first + i] *= weights[i];
    }
    output.store();
  });
}

}  // namespace ratoon::cpu
