#include <algorithm>
#include <cmath>
#include <cstring>

#include "device/cpu/cpu_device.h"
#include "device/cpu/float_row.h"

namespace ratoon::cpu {
namespace {

// `to` may be `from`.
void rotate_row(FloatRow from, int cols, int head_dim, const Tensor& angles, int row, FloatRow to) {
  const int half = angles.cols / 2;
  const auto* cosines = static_cast<const float*>(angles.at(row));
  const float* sines = cosines + half;
  for (int head = 0; head < cols; head += head_dim) {
    const float* x = from.data() + head;
    float* y = to.data() + head;
#pragma omp simd
    for (int i = 0; i < half; ++i) {
      const float low = x[i];
      const float high = x[i + half];
      y[i] = low * cosines[i] - high * sines[i];
      y[i + half] = high * cosines[i] + low * sines[i];
    }
    if (x != y) std::copy(x + angles.cols, x + head_dim, y + angles.cols);
  }
  to.store();
}

}  // namespace

void CpuDevice::rotary_angles(Indices positions, Tensor frequencies, Tensor angles) {
  for_rows(angles.rows, angles.cols, [&](int row) {
    auto* out = static_cast<float*>(angles.at(row));
    for (int i = 0; i < frequencies.cols; ++i) {
      // Rounded to float, as it was in training.
      const float angle = static_cast<float>(positions[row]) * static_cast<const float*>(frequencies.data)[i];
      out[i] = std::cos(angle);
      out[i + frequencies.cols] = std::sin(angle);
    }
  });
}

void CpuDevice::rotate(Tensor x, int head_dim, Tensor angles) {
  for_rows(x.rows, x.cols, [&](int row) { rotate_row({x, row}, x.cols, head_dim, angles, row, {x, row}); });
}

void CpuDevice::rotate_and_store(Tensor qkv, Tensor angles, const QkvTargets& to) {
  const Tensor q = qkv.slice_cols(0, to.q.cols);
  const Tensor k = qkv.slice_cols(q.cols, to.k.cols);
  const Tensor v = qkv.slice_cols(q.cols + k.cols, to.v.cols);
  for_rows(qkv.rows, qkv.cols, [&](int row) {
    rotate_row({q, row}, q.cols, to.head_dim, angles, row, {to.q, row});
    const int target = to.kv_rows.empty() ? row : to.kv_rows[row];
    if (target < 0) return;
    rotate_row({k, row}, k.cols, to.head_dim, angles, row, {to.k, target});
    std::memcpy(to.v.at(target), v.at(row), v.row_bytes());
  });
}

}  // namespace ratoon::cpu
