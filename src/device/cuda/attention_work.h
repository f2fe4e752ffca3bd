// What the host tells the attention kernels.
#pragma once

#include "device/cuda/runtime.h"
#include "device/mask.h"
#include "device/slots.h"

namespace ratoon::cuda {

// Some queries of one span, for each KV head in turn. They are numbered token by token, and within a token by
// head, so that one reading of the keys serves all heads of a group.
struct alignas(8) QueryTile {
  int first_row;  // of the span, in Q
  int tokens;     // of the span
  int keys;
  int first;
  int height;
  int first_run;  // in KeyRuns, from the start of the work list
};

// A key whose position is below `end`, and not in an earlier run, lies in row position + offset.
struct alignas(8) KeyRun {
  int end;
  int offset;
};

// A work list is this header, then the tiles, longest first, then the runs. It lives in device memory, so
// that a captured launch follows later plans.
struct alignas(8) WorkHeader {
  int tiles;
};

struct AttentionCall {
  SlotTensors slots;
  int kv_heads = 0;
  int group = 0;  // query heads for each of them
  int head_dim = 0;
  float scale = 0;
  Mask mask;  // with a work list, its tiles give the lengths
  const WorkHeader* work = nullptr;
  int batch = 1;  // without a work list: entries, each of them one span
  int multiprocessors = 0;
};

// Registers hold two 16-row blocks of outputs a warp, or one if the heads are large.
constexpr int tile_height(int head_dim, bool short_tile) {
  return (head_dim > 128 ? 64 : 128) / (short_tile ? 2 : 1);
}

void attend_with_tensor_cores(const Queue& queue, const AttentionCall& call);
void attend_plainly(const Queue& queue, const AttentionCall& call);

}  // namespace ratoon::cuda
