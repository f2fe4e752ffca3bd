#include <array>
#include <cmath>
#include <functional>
#include <numeric>

#include "device/cpu/cpu_device.h"
#include "device/cpu/float_row.h"

namespace ratoon::cpu {
namespace {

// Explicit partial sums fix the order, yet let the compiler use vectors.
float sum_of(const float* x, int count, auto term) {
  constexpr int kLanes = 16;
  std::array<float, kLanes> sums{};
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += term(x[i + lane]);
  }
  for (; i < count; ++i) sums[i % kLanes] += term(x[i]);
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

float sum_of_squares(const float* x, int count, float mean = 0) {
  return sum_of(x, count, [mean](float value) { return (value - mean) * (value - mean); });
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

void CpuDevice::modulated_norm(Tensor x, Tensor delta, Tensor gate, const Modulation& by, Norm kind,
                               float epsilon, Operand out) {
  const auto* gates = static_cast<const float*>(gate.data);
  const auto* weights = static_cast<const float*>(by.weight.data);
  const auto* biases = static_cast<const float*>(by.bias.data);
  for_rows(x.rows, x.cols, [&](int row) {
    FloatRow input(x, row);
    float* values = input.data();
    if (delta) {
      FloatRow change(delta, row);
      const float* changes = change.data();
      for (int i = 0; i < x.cols; ++i) values[i] += gates != nullptr ? changes[i] * gates[i] : changes[i];
      input.store();
    }
    const float mean = kind == Norm::layer ? sum_of(values, x.cols, std::identity()) / x.cols : 0;
    const float factor = 1 / std::sqrt(sum_of_squares(values, x.cols, mean) / x.cols + epsilon);
    FloatRow output(out, row);
    float* results = output.data();
    for (int i = 0; i < x.cols; ++i)
      results[i] = (values[i] - mean) * factor * weights[i] + (biases != nullptr ? biases[i] : 0);
    output.store();
  });
}

}  // namespace ratoon::cpu
