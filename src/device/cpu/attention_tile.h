#pragma once

#include <algorithm>
#include <bit>
#include <span>

#include "device/mask.h"
#include "device/slots.h"

namespace ratoon::cpu {

// Some queries of one span that share a KV head. They are numbered token by token, and within a token by
// head, so that one reading of the keys serves all heads of a group.
struct AttentionTile {
  int first_row = 0;  // of the span, in Q
  std::span<const RowRun> keys;
  Mask mask;
  int kv_head = 0;
  int first = 0;
  int count = 0;
  int begin = 0;  // of the keys that any of them sees
  int end = 0;
};

// Keys are taken in splits whose results are merged in order, so that threads can share a tile. Splits end at
// fixed positions, and lengthen with them so that a long context has few.
inline int split_end(int position) {
  return round_up(position + 1, std::max(256, static_cast<int>(std::bit_floor<unsigned>(position) / 8)));
}

constexpr int kMaxHead = 256;

// What one query gets from some keys.
struct alignas(64) PartialResult {
  float outputs[kMaxHead];
  float peak;   // of the scores
  float total;  // of the weights, which are relative to the peak
};

// The most queries in a tile: two vectors' worth, or one for a short tile.
int attention_tile_height(bool short_tile);

void attend_tile(const SiteSpec& site, const SlotTensors& slots, const AttentionTile& tile, void* workspace);

// The same in two steps. A split has a result for each query, and those of all splits lie end to end.
void attend_split(const SiteSpec& site, const SlotTensors& slots, const AttentionTile& tile, int position,
                  PartialResult* results, void* workspace);
void merge_splits(const SiteSpec& site, const SlotTensors& slots, const AttentionTile& tile,
                  PartialResult* results);

}  // namespace ratoon::cpu
