// These wait on memory, so the compiler's baseline vectors are enough.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "device/cpu/cpu_device.h"
#include "device/cpu/float_row.h"

namespace ratoon::cpu {
namespace {

// x = combine(x, y), with y repeating along x.
template <class Combine>
void combine_row(FloatRow x, int x_cols, FloatRow y, int y_cols, Combine combine) {
  const float* right = y.data();
  for (float* left = x.data(); left < x.data() + x_cols; left += y_cols) {
#pragma omp simd
    for (int i = 0; i < y_cols; ++i) left[i] = combine(left[i], right[i]);
  }
  x.store();
}

}  // namespace

void CpuDevice::add(Tensor x, Tensor y) {
  for_rows(x.rows, x.cols, [&](int row) { combine_row({x, row}, x.cols, {y, row}, y.cols, std::plus()); });
}

void CpuDevice::multiply(Tensor x, Tensor y) {
  for_rows(x.rows, x.cols,
           [&](int row) { combine_row({x, row}, x.cols, {y, row}, y.cols, std::multiplies()); });
}

void CpuDevice::scale(Tensor x, Tensor weight) {
  for_rows(x.rows, x.cols,
           [&](int row) { combine_row({x, row}, x.cols, {weight, 0}, weight.cols, std::multiplies()); });
}

void CpuDevice::activate(Tensor x, Activation kind) {
  for_rows(x.rows, x.cols, [&](int row) {
    FloatRow values(x, row);
    for (float& value : std::span(values.data(), x.cols))
      value = kind == Activation::relu ? std::max(value, 0.0F)
                                       : value / 2 * std::erfc(-value / std::numbers::sqrt2_v<float>);
    values.store();
  });
}

void CpuDevice::flow(const FlowStep& step, Tensor out) {
  for (int row = 0; row < out.rows; ++row) {
    auto* x = static_cast<float*>(step.x.at(row));
    const auto* velocity = static_cast<const float*>(step.velocity.at(row));
    const auto* target = static_cast<const float*>(step.target.at(row));
    for (int i = 0; i < out.cols; ++i)
      x[i] -= step.length * (velocity[i] - step.pulls[row] * (target[i] - (x[i] - step.time * velocity[i])));
    convert(x, DType::float32, out.at(row), out.type, out.cols);
  }
}

void CpuDevice::copy_rows(Tensor from, Indices from_rows, Tensor to, Indices to_rows) {
  for_rows(from_rows.empty() ? from.rows : static_cast<int>(from_rows.size()), from.cols, [&](int i) {
    const int target = to_rows.empty() ? i : to_rows[i];
    if (target >= 0)
      std::memcpy(to.at(target), from.at(from_rows.empty() ? i : from_rows[i]), from.row_bytes());
  });
}

void CpuDevice::cut_patches(const float* images, const PatchPlace* places, int side, Tensor out) {
  for_rows(out.rows, out.cols, [&](int row) {
    FloatRow patch(out, row);
    float* next = patch.data();
    for (int line = 0; line < side; ++line)
      next = std::copy_n(&images[places[row].corner + line * places[row].stride], 3 * side, next);
    std::fill(next, patch.data() + out.cols, 0);
    patch.store();
  });
}

void CpuDevice::log_sum_exp(Tensor logits, float temperature, float* peak, float* out) {
  for_rows(logits.rows, logits.cols, [&](int row) {
    const std::span values(static_cast<const float*>(logits.at(row)), logits.cols);
    peak[row] = std::ranges::max(values);
    double sum = 0;
    for (const float value : values) sum += std::exp((value - peak[row]) / temperature);
    out[row] = static_cast<float>(std::log(sum));
  });
}

}  // namespace ratoon::cpu
