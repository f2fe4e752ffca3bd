// Attention with a running softmax. Each query has its own sums, and keys come in blocks at fixed
// positions. A block that a query cannot see leaves its sums exactly as they were, so neither its neighbours
// nor where the keys lie can change its result.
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
constexpr int kStep = kManyRegisters ? 8 : 4;  // keys in registers at once; it divides a head

// Where the keys and values of one KV head are stored, for a block of positions.
struct StoredBlock {
  int count = 0;
  const void* heads[2 * kBlock];  // each key, then its value
};

// Heads lie too far apart for the processor to foresee them.
HWY_INLINE void fetch(const void* const* rows, int count, int bytes) {
  for (int i = 0; i < count; ++i) {
    for (int line = 0; line < bytes; line += 64)
      __builtin_prefetch(static_cast<const char*>(rows[i]) + line, 0, 2);
  }
}

template <int Vectors>
struct TileState {
  static constexpr int kWidth = Vectors * kLanes;

  float queries[kMaxHead][kWidth];
  PartialResult split[kWidth], merged[kWidth];
  float scores[kBlock][kWidth];
  float peak[kWidth], total[kWidth], decay[kWidth];
  int begin[kWidth], end[kWidth];  // of the keys that each lane sees
  const float* keys[kBlock];
  const float* values[kBlock];
  float widened[2][kBlock][kMaxHead];  // keys and values that are not stored as whole vectors of floats
  StoredBlock next;                    // is fetched while this one is worked on
  std::size_t element_bytes;

  HWY_INLINE void start_split(int head_dim) {
    for (int lane = 0; lane < kWidth; ++lane) {
      peak[lane] = -FLT_MAX;
      total[lane] = 0;
      for (int d = 0; d < head_dim; d += kLanes) store(splat(0), split[lane].outputs + d);
    }
  }

  HWY_NOINLINE void score(int count, std::size_t head_dim) {
    for (int key = 0; key < count; key += kStep) {
      Vector sum[kStep][Vectors];
      const float* rows[kStep];
      RATOON_UNROLL
      for (int j = 0; j < kStep; ++j) {
        rows[j] = keys[std::min(key + j, count - 1)];
        RATOON_UNROLL
        for (int v = 0; v < Vectors; ++v) sum[j][v] = splat(0);
      }
      const void* const* soon = next.heads + 2 * key;
      for (std::size_t d = 0; d < head_dim; d += kStep) {
        RATOON_UNROLL
        for (int i = 0; i < kStep; ++i) {
          __builtin_prefetch(static_cast<const char*>(soon[d % (2 * kStep) + i]) + d * element_bytes, 0, 2);
          RATOON_UNROLL
          for (int j = 0; j < kStep; ++j) multiply_add(rows[j][d + i], queries[d + i], sum[j]);
        }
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

  // Here lanes run along a head, so that a few queries cost little. Parts vectors from element `d` on.
  template <int Parts>
  HWY_NOINLINE void mix_part(int count, int wanted, int d) {
    constexpr int kQueries = std::min(4, kWidth);
    for (int first = 0; first < wanted; first += kQueries) {
      Vector sum[kQueries][Parts];
      RATOON_UNROLL
      for (int i = 0; i < kQueries * Parts; ++i) {
        const int query = first + i / Parts;
        sum[i / Parts][i % Parts] =
            hn::Mul(load(&split[query].outputs[d + i % Parts * kLanes]), splat(decay[query]));
      }
      for (int key = 0; key < count; ++key) {
        RATOON_UNROLL
        for (int j = 0; j < kQueries; ++j) multiply_add(scores[key][first + j], values[key] + d, sum[j]);
      }
      RATOON_UNROLL
      for (int j = 0; j < kQueries; ++j) store_row(sum[j], &split[first + j].outputs[d]);
    }
  }

  HWY_INLINE void mix(int count, int wanted, int head_dim) {
    constexpr int kParts = kManyRegisters ? 4 : 2;
    int d = 0;
    for (; d + kParts * kLanes <= head_dim; d += kParts * kLanes) mix_part<kParts>(count, wanted, d);
    for (; d < head_dim; d += kLanes) mix_part<1>(count, wanted, d);
  }

  template <int Parts>
  static HWY_INLINE void multiply_add(float factor, const float* row, Vector (&sum)[Parts]) {
    RATOON_UNROLL
    for (int v = 0; v < Parts; ++v) sum[v] = hn::MulAdd(splat(factor), load(row + v * kLanes), sum[v]);
  }

  template <int Parts>
  static HWY_INLINE void store_row(const Vector (&sum)[Parts], float* row) {
    RATOON_UNROLL
    for (int v = 0; v < Parts; ++v) store(sum[v], row + v * kLanes);
  }
};

// Reads the blocks of a tile's KV head, in order.
class KvReader {
 public:
  KvReader(const KvLayout& layout, const SlotTensors& slots, const AttentionTile& tile)
      : layout_(layout), slots_(slots), head_(tile.kv_head), run_(tile.keys.data()) {}

  // What is worth fetching: decoding a quantised head takes longer than waiting for it.
  int element_bytes() const { return plain() ? static_cast<int>(size_of(slots_.k.type)) : 0; }

  // The block from `position` on, which is empty at `end`.
  void locate(int position, int end, StoredBlock& block) {
    block.count = std::min(end, round_up(position + 1, kBlock)) - position;
    const int col = plain() ? head_ * layout_.head_dim : 0;
    const Tensor k = slots_.k;
    const Tensor v = slots_.v;
    for (int key = 0; key < block.count; ++key) {
      while (position + key >= run_position_ + run_->count) run_position_ += run_++->count;
      const int row = run_->first + position + key - run_position_;
      block.heads[2 * key] = k.at(row, col);
      block.heads[2 * key + 1] = v.at(row, col);
    }
  }

  // Of every other head in `stored`.
  void widen(const void* const* stored, int count, float (*spare)[kMaxHead], const float** floats) const {
    const int size = layout_.head_dim;
    if (plain() && slots_.k.type == DType::float32 && size % kLanes == 0) {
      for (int key = 0; key < count; ++key) floats[key] = static_cast<const float*>(stored[2 * key]);
      return;
    }
    for (int key = 0; key < count; ++key) {
      plain() ? convert(stored[2 * key], slots_.k.type, spare[key], DType::float32, size)
              : decode_head(layout_, stored[2 * key], head_, spare[key]);
      std::fill(spare[key] + size, spare[key] + round_up(size, kLanes), 0.0F);
      floats[key] = spare[key];
    }
  }

 private:
  bool plain() const { return layout_.format == KvFormat::plain; }

  const KvLayout& layout_;
  const SlotTensors& slots_;
  int head_;
  const RowRun* run_;
  int run_position_ = 0;
};

// A query's head, in Q or in the output.
void* head_of(const SiteSpec& site, const Tensor& slot, const AttentionTile& tile, int lane) {
  const int group = site.num_q_heads / site.num_kv_heads;
  const int query = tile.first + lane;
  return slot.at(tile.first_row + query / group, (tile.kv_head * group + query % group) * site.head_dim);
}

// Keys that a query cannot see give a result that changes nothing here.
void merge(const PartialResult& from, PartialResult& into, int head_dim) {
  const float peak = std::max(into.peak, from.peak);
  const Vector kept = exp_of_negative(splat(into.peak - peak));
  const Vector added = exp_of_negative(splat(from.peak - peak));
  for (int d = 0; d < head_dim; d += kLanes)
    store(hn::MulAdd(load(from.outputs + d), added, hn::Mul(load(into.outputs + d), kept)), into.outputs + d);
  into.total = into.total * hn::GetLane(kept) + from.total * hn::GetLane(added);
  into.peak = peak;
}

void copy_result(const PartialResult& from, PartialResult& to, int head_dim) {
  for (int d = 0; d < head_dim; d += kLanes) store(load(from.outputs + d), to.outputs + d);
  to.peak = from.peak;
  to.total = from.total;
}

void write_outputs(const SiteSpec& site, const SlotTensors& slots, const AttentionTile& tile,
                   PartialResult* results) {
  const bool rotated = kv_layout(site).format == KvFormat::tq4;
  for (int lane = 0; lane < tile.count; ++lane) {
    float* outputs = results[lane].outputs;
    const Vector factor = splat(1 / results[lane].total);
    for (int d = 0; d < site.head_dim; d += kLanes) store(hn::Mul(load(outputs + d), factor), outputs + d);
    if (rotated) unrotate_head(outputs, site.head_dim);
    convert(outputs, DType::float32, head_of(site, slots.o, tile, lane), slots.o.type, site.head_dim);
  }
}

template <int Vectors>
void read_queries(const SiteSpec& site, const SlotTensors& slots, const AttentionTile& tile, bool rotated,
                  TileState<Vectors>& state) {
  const int head_dim = site.head_dim;
  const int group = site.num_q_heads / site.num_kv_heads;
  const float scale = *site.scale;
  const void* heads[Vectors * kLanes] = {};
  for (int lane = 0; lane < tile.count; ++lane) heads[lane] = head_of(site, slots.q, tile, lane);
  fetch(heads, tile.count, head_dim * static_cast<int>(size_of(slots.q.type)));
  for (int d = 0; d < head_dim; ++d) store(splat(0), &state.queries[d][(Vectors - 1) * kLanes]);
  for (int lane = 0; lane < tile.count; ++lane) {
    float query[kMaxHead];
    convert(heads[lane], slots.q.type, query, DType::float32, head_dim);
    if (rotated) rotate_head(query, head_dim);
    for (int d = 0; d < head_dim; ++d) state.queries[d][lane] = query[d] * scale;
    state.begin[lane] = tile.mask.begin((tile.first + lane) / group);
    state.end[lane] = tile.mask.end((tile.first + lane) / group);
  }
  // Spare lanes see what the last query does.
  std::fill(state.begin + tile.count, std::end(state.begin), state.begin[tile.count - 1]);
  std::fill(state.end + tile.count, std::end(state.end), state.end[tile.count - 1]);
}

// The keys from `position` to `end`, which are whole splits. Returns a result for each query.
template <int Vectors>
PartialResult* attend(const SiteSpec& site, const SlotTensors& slots, const AttentionTile& tile, int position,
                      int end, void* workspace) {
  using State = TileState<Vectors>;
  static_assert(sizeof(State) <= CpuDevice::kWorkspaceBytes);
  State& state = *static_cast<State*>(workspace);
  const int head_dim = site.head_dim;
  const KvLayout layout = kv_layout(site);
  KvReader reader(layout, slots, tile);
  state.element_bytes = reader.element_bytes();
  std::ranges::fill(state.next.heads, workspace);  // a short block leaves some to be fetched in vain
  reader.locate(position, end, state.next);
  fetch(state.next.heads, 2 * state.next.count, head_dim * reader.element_bytes());
  read_queries(site, slots, tile, layout.format == KvFormat::tq4, state);

  const int first = position;
  do {
    const bool is_first = position == first;
    state.start_split(head_dim);
    for (const int stop = std::min(end, split_end(position)); position < stop;) {
      const int count = state.next.count;
      reader.widen(state.next.heads, count, state.widened[0], state.keys);
      reader.widen(state.next.heads + 1, count, state.widened[1], state.values);
      reader.locate(position + count, end, state.next);
      state.score(count, head_dim);
      if (position < state.begin[State::kWidth - 1] || position + count > state.end[0])
        state.hide(position, count);
      state.weigh(count);
      state.mix(count, tile.count, head_dim);
      position += count;
    }
    for (int lane = 0; lane < tile.count; ++lane) {
      state.split[lane].peak = state.peak[lane];
      state.split[lane].total = state.total[lane];
      (is_first ? copy_result : merge)(state.split[lane], state.merged[lane], head_dim);
    }
  } while (position < end);
  return state.merged;
}

int lanes() { return kLanes; }

// Leaves the results in `kept`, or else finishes them.
void attend_keys(const SiteSpec& site, const SlotTensors& slots, const AttentionTile& tile, int begin,
                 int end, PartialResult* kept, void* workspace) {
  PartialResult* results =
      (tile.count <= kLanes ? attend<1> : attend<2>)(site, slots, tile, begin, end, workspace);
  if (kept == nullptr) return write_outputs(site, slots, tile, results);
  for (int lane = 0; lane < tile.count; ++lane) copy_result(results[lane], kept[lane], site.head_dim);
}

void merge_all(const SiteSpec& site, const SlotTensors& slots, const AttentionTile& tile,
               PartialResult* results) {
  const PartialResult* next = results + tile.count;
  for (int position = split_end(tile.begin); position < tile.end; position = split_end(position)) {
    for (int lane = 0; lane < tile.count; ++lane) merge(*next++, results[lane], site.head_dim);
  }
  write_outputs(site, slots, tile, results);
}

}  // namespace ratoon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ratoon::cpu {

HWY_EXPORT(lanes);
HWY_EXPORT(attend_keys);
HWY_EXPORT(merge_all);

int attention_tile_height(bool short_tile) { return HWY_DYNAMIC_DISPATCH(lanes)() * (short_tile ? 1 : 2); }

void attend_tile(const SiteSpec& site, const SlotTensors& slots, const AttentionTile& tile, void* workspace) {
  HWY_DYNAMIC_DISPATCH(attend_keys)(site, slots, tile, tile.begin, tile.end, nullptr, workspace);
}

void attend_split(const SiteSpec& site, const SlotTensors& slots, const AttentionTile& tile, int position,
                  PartialResult* results, void* workspace) {
  const int end = std::min(tile.end, split_end(position));
  HWY_DYNAMIC_DISPATCH(attend_keys)(site, slots, tile, position, end, results, workspace);
}

void merge_splits(const SiteSpec& site, const SlotTensors& slots, const AttentionTile& tile,
                  PartialResult* results) {
  HWY_DYNAMIC_DISPATCH(merge_all)(site, slots, tile, results);
}

}  // namespace ratoon::cpu
#endif
