#pragma once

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
};

// The most queries in a tile: two vectors' worth, or one for a short tile.
int attention_tile_height(bool short_tile);

void attend_tile(const SiteSpec& site, const SlotTensors& slots, const AttentionTile& tile, void* workspace);

}  // namespace ratoon::cpu
