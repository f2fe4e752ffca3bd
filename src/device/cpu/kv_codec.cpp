// Sums run in the order that a GPU's lanes take, so both devices write the same bytes.
#include "device/cpu/kv_codec.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "core/convert.h"
#include "device/cpu/cpu_device.h"

namespace ratoon::cpu {
namespace {

constexpr int kMaxHead = 256;

constexpr auto kFp8Values = [] {
  std::array<float, 256> values{};
  for (unsigned byte = 0; byte < 256; ++byte) values[byte] = fp8_value(byte);
  return values;
}();

constexpr auto kTq4Pairs = [] {
  std::array<std::array<float, 2>, 256> pairs{};
  for (unsigned byte = 0; byte < 256; ++byte) pairs[byte] = {tq4_value(byte % 16), tq4_value(byte / 16)};
  return pairs;
}();

void flip(float* x, int size) {
  for (int i = 0; i < size; ++i) x[i] = tq4_flips(i) ? -x[i] : x[i];
}

void hadamard(float* x, int size) {
  for (int step = 1; step < size; step *= 2) {
    for (int first = 0; first < size; first += 2 * step) {
      for (int i = first; i < first + step; ++i) {
        const float low = x[i];
        x[i] = low + x[i + step];
        x[i + step] = low - x[i + step];
      }
    }
  }
  const float factor = 1 / std::sqrt(static_cast<float>(size));
  for (int i = 0; i < size; ++i) x[i] *= factor;
}

float root_mean_square(const float* x, int size) {
  float sums[kMaxHead / 8] = {};
  for (int i = 0; i < size; ++i) sums[i / 8] += x[i] * x[i];
  for (int step = 1; step < size / 8; step *= 2) {
    for (int i = 0; i < size / 8; i += 2 * step) sums[i] += sums[i + step];
  }
  return std::sqrt(sums[0] / static_cast<float>(size));
}

void encode_row(const KvLayout& layout, const Tensor& from, int row, void* to) {
  auto* bytes = static_cast<std::uint8_t*>(to);
  const int size = layout.head_dim;
  float x[kMaxHead];
  for (int head = 0; head < layout.heads; ++head) {
    convert(from.at(row, head * size), from.type, x, DType::float32, size);
    std::uint8_t* codes = bytes + layout.codes_at(head);
    if (layout.format == KvFormat::fp8) {
      std::transform(x, x + size, codes, fp8_code);
      continue;
    }
    rotate_head(x, size);
    const float scale = root_mean_square(x, size);
    for (int i = 0; i < size; i += 2) codes[i / 2] = tq4_code(x[i], scale) | tq4_code(x[i + 1], scale) << 4;
    std::memcpy(bytes + layout.scale_at(head), &scale, sizeof scale);
  }
}

}  // namespace

void rotate_head(float* x, int head_dim) {
  flip(x, head_dim);
  hadamard(x, head_dim);
}

void unrotate_head(float* x, int head_dim) {
  hadamard(x, head_dim);
  flip(x, head_dim);
}

void decode_head(const KvLayout& layout, const void* row, int head, float* out) {
  const auto* bytes = static_cast<const std::uint8_t*>(row);
  const std::uint8_t* codes = bytes + layout.codes_at(head);
  if (layout.format == KvFormat::fp8) {
    for (int i = 0; i < layout.head_dim; ++i) out[i] = kFp8Values[codes[i]];
    return;
  }
  float scale = 0;
  std::memcpy(&scale, bytes + layout.scale_at(head), sizeof scale);
  for (int i = 0; i < layout.head_dim / 2; ++i) {
    const auto [even, odd] = kTq4Pairs[codes[i]];
    out[2 * i] = even * scale;
    out[2 * i + 1] = odd * scale;
  }
}

void store_kv(CpuDevice& device, const KvLayout& layout, Tensor k, Tensor v, const SlotTensors& slots,
              Indices kv_rows) {
  constexpr int kRowsPerTask = 16;
  device.for_tasks(ceil_div(k.rows, kRowsPerTask), [&](int task, void* /*workspace*/) {
    for (int row = task * kRowsPerTask; row < std::min(k.rows, (task + 1) * kRowsPerTask); ++row) {
      if (kv_rows[row] < 0) continue;
      encode_row(layout, k, row, slots.k.at(kv_rows[row]));
      encode_row(layout, v, row, slots.v.at(kv_rows[row]));
    }
  });
}

}  // namespace ratoon::cpu
