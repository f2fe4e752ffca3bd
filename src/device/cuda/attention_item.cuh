// How a block finds its work. The attention kernels share it.
#pragma once

#include "device/cuda/attention_work.h"
#include "device/cuda/kernel.cuh"

namespace ratoon::cuda {

// Finds the rows of keys whose positions only ever rise.
struct KeyCursor {
  KeyRun run;
  const KeyRun* next;

  __device__ int row(int position) {
    while (position >= run.end) run = *next++;
    return position + run.offset;
  }
};

// One tile, for one KV head.
struct AttentionItem {
  Mask mask;
  KeyCursor keys;
  int first_row, kv_head, first, count, height;
  Piece piece;

  // Elements from the start of Q or the output to the tile's query i.
  __device__ std::int64_t query_offset(const AttentionCall& call, int i) const {
    const unsigned query = first + i;
    return (first_row + query / call.group) * call.slots.q.stride +
           (kv_head * call.group + query % call.group) * call.head_dim;
  }
  // Where that query's result on this piece goes.
  __device__ std::int64_t partial_index(const AttentionCall& call, int i) const {
    const unsigned query = first + i;
    return (std::int64_t{piece.partial + token(call, i)} * call.kv_heads + kv_head) * call.group +
           query % call.group;
  }
  // Which of the span's tokens that is. Rows past the end stand for the last.
  __device__ int token(const AttentionCall& call, int i) const {
    return static_cast<unsigned>(first + min(i, count - 1)) / call.group;
  }
};

__device__ inline int tiles_per_entry(const AttentionCall& call) {
  return ceil_div(call.mask.queries * call.group, call.height);
}

__device__ inline AttentionItem attention_item(const AttentionCall& call, int index) {
  AttentionItem item{call.mask};
  item.kv_head = index % call.kv_heads;
  index /= call.kv_heads;
  if (call.work) {
    const QueryTile tile = call.work->tile_list()[index];
    item.mask.queries = tile.tokens;
    item.mask.keys = tile.keys;
    item.keys = {tile.run, call.work->run_list() + tile.next_run};
    item.piece = tile.piece;
    item.first_row = tile.first_row;
    item.first = tile.first;
    item.height = tile.height;
  } else {
    const int entry = index % call.batch;
    item.keys = {{call.mask.keys, entry * (call.slots.k.rows / call.batch)}, nullptr};
    item.first_row = entry * (call.slots.q.rows / call.batch);
    item.piece = {0, call.mask.keys, -1};
    item.height = call.height;
    item.first = (tiles_per_entry(call) - 1 - index / call.batch) * item.height;
  }
  item.count = min(item.height, item.mask.queries * call.group - item.first);
  return item;
}

// Items are dealt back and forth, so those who got the longest then get the shortest.
// The host wrote the work list before any kernel of the pass began, so reading it needs no wait.
template <class F>
__device__ __forceinline__ void for_each_item(const AttentionCall& call, F f) {
  const int items = (call.work ? call.work->tiles : call.batch * tiles_per_entry(call)) * call.kv_heads;
  const int hand = call.hand;
  for (int turn = blockIdx.x; turn < round_up(items, hand); turn += gridDim.x) {
    const int index = turn / hand % 2 == 0 ? turn : turn + hand - 1 - 2 * (turn % hand);
    if (index < items) f(attention_item(call, index));
  }
  // The kernel must not end before the last, and idle blocks had better make room for the next.
  if (blockIdx.x == 0) wait_for_inputs();
}

}  // namespace ratoon::cuda
