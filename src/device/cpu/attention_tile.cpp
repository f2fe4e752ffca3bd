// Attention with a running softmax. Each query has a lane to itself, and keys come in blocks at fixed
// positions. A block that a query cannot see leaves its lane exactly as it was, so neither its neighbours nor
// where the keys lie can change its result.
#include "device/cpu/attention_tile.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/convert.h"
#include "device/cpu/cpu_device.h"
#include "device/cpu/kv_codec.h"
#include "device/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/attention_tile.cpp"
#include <hwy/foreach_target.h>

#include "device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ratoon::cpu::HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)

constexpr int kBlock = 64;
constexpr int kMaxHead = 256;
constexpr int kStep = kManyRegisters ? 8 : 4;  // keys, or output elements, in registers at once

template <int Vectors>
struct TileState {
  static constexpr int kWidth = Vectors * kLanes;

  float queries[kMaxHead][kWidth];
  float outputs[kMaxHead][kWidth];
  float scores[kBlock][kWidth];
  float peak[kWidth], total[kWidth], decay[kWidth];
  int begin[kWidth], end[kWidth];  // of the keys that each lane sees
  const float* keys[kBlock];
  const float* values[kBlock];
  float widened[2][kBlock][kMaxHead];  // keys and values that are not stored as floats

  HWY_INLINE void score(int count, int head_dim) {
    for (int key = 0; key < count; key += kStep) {
      Vector sum[kStep][Vectors];
      const float* rows[kStep];
      RATOON_UNROLL
      for (int j = 0; j < kStep; ++j) {
        rows[j] = keys[std::min(key + j, count - 1)];
        RATOON_UNROLL
        for (int v = 0; v < Vectors; ++v) sum[j][v] = splat(0);
      }
      for (int d = 0; d < head_dim; ++d) {
        RATOON_UNROLL
        for (int j = 0; j < kStep; ++j) multiply_add(rows[j][d], queries[d], sum[j]);
      }
      RATOON_UNROLL
      for (int j = 0; j < kStep; ++j) store_row(sum[j], scores[key + j]);
    }
  }

  HWY_INLINE void hide(int position, int count) {
    const hn::RebindToSigned<Floats> ints;
    for (int lane = 0; lane < kWidth; lane += kLanes) {
      for (int key = 0; key < count; ++key) {
        const auto here = hn::Set(ints, position + key);
        const auto seen = hn::AndNot(hn::Lt(here, hn::LoadU(ints, begin + lane)),
                                     hn::Lt(here, hn::LoadU(ints, end + lane)));
        store(hn::IfThenElse(hn::RebindMask(kFloats, seen), load(&scores[key][lane]), splat(-INFINITY)),
              &scores[key][lane]);
      }
    }
  }

  // Turns the scores into weights relative to the highest so far.
  HWY_INLINE void weigh(int count) {
    for (int lane = 0; lane < kWidth; lane += kLanes) {
      Vector highest = load(peak + lane);
      for (int key = 0; key < count; ++key) highest = hn::Max(highest, load(&scores[key][lane]));
      const Vector factor = exp_of_negative(hn::Sub(load(peak + lane), highest));
      Vector sum = hn::Mul(load(total + lane), factor);
      for (int key = 0; key < count; ++key) {
        const Vector weight = exp_of_negative(hn::Sub(load(&scores[key][lane]), highest));
        store(weight, &scores[key][lane]);
        sum = hn::Add(sum, weight);
      }
      store(highest, peak + lane);
      store(sum, total + lane);
      store(factor, decay + lane);
    }
  }

  HWY_INLINE void mix(int count, int head_dim) {
    for (int d = 0; d < head_dim; d += kStep) {
      Vector sum[kStep][Vectors];
      RATOON_UNROLL
      for (int j = 0; j < kStep; ++j) {
        RATOON_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          sum[j][v] = hn::Mul(load(&outputs[d + j][v * kLanes]), load(&decay[v * kLanes]));
        }
      }
      for (int key = 0; key < count; ++key) {
        RATOON_UNROLL
        for (int j = 0; j < kStep; ++j) multiply_add(values[key][d + j], scores[key], sum[j]);
      }
      RATOON_UNROLL
      for (int j = 0; j < kStep; ++j) store_row(sum[j], outputs[d + j]);
    }
  }

  static HWY_INLINE void multiply_add(float factor, const float* row, Vector (&sum)[Vectors]) {
    RATOON_UNROLL
    for (int v = 0; v < Vectors; ++v) sum[v] = hn::MulAdd(splat(factor), load(row + v * kLanes), sum[v]);
  }

  static HWY_INLINE void store_row(const Vector (&sum)[Vectors], float* row) {
    RATOON_UNROLL
    for (int v = 0; v < Vectors; ++v) store(sum[v], row + v * kLanes);
  }
};

const float* kv_head(const KvLayout& layout, const Tensor& slot, int row, int head, float* spare) {
  if (layout.format != KvFormat::plain) {
    decode_head(layout, slot.at(row), head, spare);
    return spare;
  }
  const void* stored = slot.at(row, head * layout.head_dim);
  if (slot.type == DType::float32) return static_cast<const float*>(stored);
  convert(stored, slot.type, spare, DType::float32, layout.head_dim);
  return spare;
}

template <int Vectors>
void attend(const SiteSpec& site, const SlotTensors& slots, const AttentionTile& tile, void* workspace) {
  using State = TileState<Vectors>;
  static_assert(sizeof(State) <= CpuDevice::kWorkspaceBytes);
  State& state = *static_cast<State*>(workspace);
  const int head_dim = site.head_dim;
  const int group = site.num_q_heads / site.num_kv_heads;
  const auto row_of = [&](int query) { return tile.first_row + query / group; };
  const auto col_of = [&](int query) { return (tile.kv_head * group + query % group) * head_dim; };
  const KvLayout layout = kv_layout(site);
  const bool rotated = layout.format == KvFormat::tq4;
  float spare[kMaxHead];

  for (int lane = 0; lane < State::kWidth; ++lane) {
    const int query = tile.first + std::min(lane, tile.count - 1);  // spare lanes repeat the last
    convert(slots.q.at(row_of(query), col_of(query)), slots.q.type, spare, DType::float32, head_dim);
    if (rotated) rotate_head(spare, head_dim);
    for (int d = 0; d < head_dim; ++d) state.queries[d][lane] = spare[d] * *site.scale;
    state.begin[lane] = tile.mask.begin(query / group);
    state.end[lane] = tile.mask.end(query / group);
    state.peak[lane] = -FLT_MAX;
    state.total[lane] = 0;
  }
  for (int d = 0; d < head_dim; ++d) std::fill_n(state.outputs[d], State::kWidth, 0.0F);

  const int end = state.end[State::kWidth - 1];
  const RowRun* run = tile.keys.data();
  int run_position = 0;
  for (int position = state.begin[0]; position < end;) {
    const int count = std::min(end, round_up(position + 1, kBlock)) - position;
    for (int key = 0; key < count; ++key) {
      while (position + key >= run_position + run->count) run_position += run++->count;
      const int row = run->first + position + key - run_position;
      state.keys[key] = kv_head(layout, slots.k, row, tile.kv_head, state.widened[0][key]);
      state.values[key] = kv_head(layout, slots.v, row, tile.kv_head, state.widened[1][key]);
    }
    state.score(count, head_dim);
    if (position < state.begin[State::kWidth - 1] || position + count > state.end[0])
      state.hide(position, count);
    state.weigh(count);
    state.mix(count, head_dim);
    position += count;
  }

  for (int lane = 0; lane < tile.count; ++lane) {
    const float factor = 1 / state.total[lane];
    for (int d = 0; d < head_dim; ++d) spare[d] = state.outputs[d][lane] * factor;
    if (rotated) unrotate_head(spare, head_dim);
    const int query = tile.first + lane;
    convert(spare, DType::float32, slots.o.at(row_of(query), col_of(query)), slots.o.type, head_dim);
  }
}

int lanes() { return kLanes; }

void attend_any(const SiteSpec& site, const SlotTensors& slots, const AttentionTile& tile, void* workspace) {
  tile.count <= kLanes ? attend<1>(site, slots, tile, workspace) : attend<2>(site, slots, tile, workspace);
}

}  // namespace ratoon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ratoon::cpu {

HWY_EXPORT(lanes);
HWY_EXPORT(attend_any);

int attention_tile_height(bool short_tile) { return HWY_DYNAMIC_DISPATCH(lanes)() * (short_tile ? 1 : 2); }

void attend_tile(const SiteSpec& site, const SlotTensors& slots, const AttentionTile& tile, void* workspace) {
  HWY_DYNAMIC_DISPATCH(attend_any)(site, slots, tile, workspace);
}

}  // namespace ratoon::cpu
#endif
