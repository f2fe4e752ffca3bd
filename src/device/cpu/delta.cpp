// Each column of a state has a lane to itself and takes its rows one at a time, so nothing depends on where a
// span starts or ends.
#include "device/cpu/delta.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "device/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/delta.cpp"
#include <hwy/foreach_target.h>

#include "device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ratoon::cpu::HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)

constexpr int kTaps = RecurrenceSpec::kTaps;
constexpr int kVectors = kDeltaPanel / kLanes;

HWY_INLINE Vector silu(Vector x) {
  const Vector small = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, small), x), hn::Add(splat(1), small));
}

// Writes whole vectors, so a little past the last channel.
void convolve(const DeltaRow& row, const float* taps, int channels, float* out) {
  constexpr int kPiece = 256;
  float inputs[kTaps][kPiece] = {};
  for (int first = 0; first < channels; first += kPiece) {
    const int count = std::min(kPiece, channels - first);
    for (int tap = 0; tap < kTaps; ++tap) {
      if (row.mixed[tap] == nullptr) continue;
      convert(static_cast<const std::byte*>(row.mixed[tap]) + first * size_of(row.type), row.type,
              inputs[tap], DType::float32, count);
    }
    const float* w = taps + first * kTaps;
#pragma omp simd
    for (int i = 0; i < count; ++i) {
      inputs[3][i] = w[i * kTaps] * inputs[0][i] + w[i * kTaps + 1] * inputs[1][i] +
                     w[i * kTaps + 2] * inputs[2][i] + w[i * kTaps + 3] * inputs[3][i];
    }
    for (int i = 0; i < count; i += kLanes) store(silu(load(inputs[3] + i)), out + first + i);
  }
}

void set_length(float* head, int size, float length) {
  const hn::CappedTag<float, 8> eight;
  const int step = static_cast<int>(hn::Lanes(eight));
  auto squares = hn::Zero(eight);
  for (int i = 0; i < size; i += step) {
    squares = hn::MulAdd(hn::LoadU(eight, head + i), hn::LoadU(eight, head + i), squares);
  }
  const float sum = hn::GetLane(hn::SumOfLanes(eight, squares));
  const auto factor = hn::Set(eight, length / std::sqrt(sum + kDeltaEpsilon));
  for (int i = 0; i < size; i += step)
    hn::StoreU(hn::Mul(hn::LoadU(eight, head + i), factor), eight, head + i);
}

void prepare(const RecurrenceSpec& spec, const DeltaWeights& weights, const DeltaRow& row, float* prepared) {
  convolve(row, static_cast<const float*>(weights.taps.data), spec.channels(), prepared);
  const float query_length = 1 / std::sqrt(static_cast<float>(spec.key_dim));
  for (int head = 0; head < 2 * spec.key_heads; ++head) {
    set_length(prepared + head * spec.key_dim, spec.key_dim, head < spec.key_heads ? query_length : 1);
  }

  float* decay = prepared + spec.channels();
  float* beta = decay + spec.value_heads;
  convert(row.a, row.type, decay, DType::float32, spec.value_heads);
  convert(row.b, row.type, beta, DType::float32, spec.value_heads);
  for (int head = 0; head < spec.value_heads; ++head) {
    const float x = decay[head] + static_cast<const float*>(weights.dt_bias.data)[head];
    const float softplus = std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x)));
    const float exponent = -std::exp(static_cast<const float*>(weights.a_log.data)[head]) * softplus;
    // A smaller factor would count for nothing, and subnormal products are very slow.
    decay[head] = exponent < -50 ? 0 : std::exp(exponent);
    beta[head] = 1 / (1 + std::exp(-beta[head]));
  }
}

// A weighted sum of a panel's rows. Even and odd rows add up apart, to keep more products in flight.
struct PanelSum {
  Vector halves[2][kVectors];

  // An implicit constructor would be compiled without the target's instructions, which NEON's vectors need.
  HWY_INLINE PanelSum() { clear(); }
  HWY_INLINE void clear() {
    RATOON_UNROLL
    for (int v = 0; v < kVectors; ++v) halves[0][v] = halves[1][v] = splat(0);
  }
  HWY_INLINE void add(int half, int v, float weight, Vector row) {
    halves[half][v] = hn::MulAdd(splat(weight), row, halves[half][v]);
  }
  HWY_INLINE Vector total(int v) const { return hn::Add(halves[0][v], halves[1][v]); }
};

HWY_INLINE void step(const float* query, const float* key, const float* value, float decay, float beta,
                     int key_dim, float* HWY_RESTRICT panel, float* out) {
  PanelSum sum;
  for (int i = 0; i < key_dim; i += 2) {
    RATOON_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float* row = panel + (i + half) * kDeltaPanel;
      RATOON_UNROLL
      for (int v = 0; v < kVectors; ++v) sum.add(half, v, key[i + half], load(row + v * kLanes));
    }
  }
  Vector change[kVectors];
  RATOON_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    change[v] = hn::Mul(splat(beta), hn::NegMulAdd(splat(decay), sum.total(v), load(value + v * kLanes)));
  }

  sum.clear();
  for (int i = 0; i < key_dim; i += 2) {
    RATOON_UNROLL
    for (int half = 0; half < 2; ++half) {
      float* row = panel + (i + half) * kDeltaPanel;
      RATOON_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Vector kept = hn::Mul(splat(decay), load(row + v * kLanes));
        const Vector updated = hn::MulAdd(splat(key[i + half]), change[v], kept);
        store(updated, row + v * kLanes);
        sum.add(half, v, query[i + half], updated);
      }
    }
  }
  RATOON_UNROLL
  for (int v = 0; v < kVectors; ++v) store(sum.total(v), out + v * kLanes);
}

void advance(const RecurrenceSpec& spec, int head, int col, Tensor prepared, float* panel, Tensor out) {
  const int keys = spec.key_heads * spec.key_dim;
  const int query_col = head / (spec.value_heads / spec.key_heads) * spec.key_dim;
  const int out_col = head * spec.value_dim + col;
  for (int i = 0; i < prepared.rows; ++i) {
    const auto* row = static_cast<const float*>(prepared.at(i));
    const float* gates = row + spec.channels() + head;
    float result[kDeltaPanel];
    step(row + query_col, row + keys + query_col, row + 2 * keys + out_col, gates[0], gates[spec.value_heads],
         spec.key_dim, panel, result);
    convert(result, DType::float32, out.at(i, out_col), out.type,
            std::min(kDeltaPanel, spec.value_dim - col));
  }
}

}  // namespace ratoon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ratoon::cpu {

HWY_EXPORT(prepare);
HWY_EXPORT(advance);

void prepare_row(const RecurrenceSpec& spec, const DeltaWeights& weights, const DeltaRow& row,
                 float* prepared) {
  HWY_DYNAMIC_DISPATCH(prepare)(spec, weights, row, prepared);
}

void advance_panel(const RecurrenceSpec& spec, int head, int col, Tensor prepared, float* panel, Tensor out) {
  HWY_DYNAMIC_DISPATCH(advance)(spec, head, col, prepared, panel, out);
}

}  // namespace ratoon::cpu
#endif
