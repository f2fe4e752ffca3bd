// What the host tells the attention kernels.
#pragma once

#include "device/cuda/runtime.h"
#include "device/kv_codes.h"
#include "device/kv_split.h"
#include "device/mask.h"
#include "device/slots.h"

namespace ratoon::cuda {

constexpr int kBlocksPerMultiprocessor = 2;
// Pieces begin at multiples of this, as blocks of keys do.
constexpr int kKeyBlock = 64;
// The height at which each warp has one block of 16 queries. Only such tiles take a piece of the keys.
constexpr int kOneBlockTile = 64;

// Registers hold two blocks of outputs a warp, or one if the heads are large.
constexpr int tallest_tile(int head_dim) { return head_dim > 128 ? kOneBlockTile : 2 * kOneBlockTile; }

// A key whose position is below `end`, and not in an earlier run, lies in row position + offset.
struct alignas(8) KeyRun {
  int end;
  int offset;
};

// Some of a span's keys, by position. The first piece begins at 0.
struct Piece {
  int begin;
  int end;
  int partial;  // the row of partial results for the span's first token; negative if there is no other piece
};

// Some queries of one span, for each KV head in turn. They are numbered token by token, and within a token by
// head, so that one reading of the keys serves all heads of a group.
struct alignas(8) QueryTile {
  KeyRun run;  // where the piece begins: a copy, which saves waiting for another load
  int next_run;
  int first_row;  // of the span, in Q
  int tokens;     // of the span
  int keys;
  int first;
  int height;
  Piece piece;
};

// A token whose results lie in rows partial, partial + step and so on.
struct alignas(8) SplitToken {
  int row;  // of the output
  int partial;
  int step;
  int pieces;
};

// A work list is this header, then the tiles, longest first, the split tokens and the runs. It lives in
// device memory, so that a captured launch follows later plans.
struct alignas(8) WorkHeader {
  int tiles;
  int split_tokens;

  __host__ __device__ const QueryTile* tile_list() const {
    return reinterpret_cast<const QueryTile*>(this + 1);
  }
  __host__ __device__ const SplitToken* split_token_list() const {
    return reinterpret_cast<const SplitToken*>(tile_list() + tiles);
  }
  __host__ __device__ const KeyRun* run_list() const {
    return reinterpret_cast<const KeyRun*>(split_token_list() + split_tokens);
  }
};

// A query's highest score on a piece, in powers of 2, and the sum of its weights relative to that.
struct alignas(8) PartialWeight {
  float peak;
  float total;
};

struct AttentionCall {
  SlotTensors slots;
  KvFormat format = KvFormat::plain;
  int kv_heads = 0;
  int group = 0;  // query heads for each of them
  int head_dim = 0;
  float scale = 0;
  Mask mask;  // with a work list, its tiles give the lengths
  const WorkHeader* work = nullptr;
  int batch = 1;   // without a work list: entries, each of them one span
  int height = 0;  // and of their tiles
  int multiprocessors = 0;
  // How many items are dealt in a round: one to each multiprocessor, or to each block where keys may be
  // split, since pieces wait on memory and hardly slow each other.
  int hand = multiprocessors;
  // Where keys may be split: [row][query head], and [row][query head][partial_width].
  PartialWeight* partial_weights = nullptr;
  float* partial_sums = nullptr;
};

void attend_with_tensor_cores(const Queue& queue, const AttentionCall& call);
namespace hopper {
void attend_with_tensor_cores(const Queue& queue, const AttentionCall& call);
}
// The same for a quantised site, whose tiles are at most kOneBlockTile high.
void attend_to_codes(const Queue& queue, const AttentionCall& call);
// Follows those kernels wherever keys may be split.
void merge_pieces(const Queue& queue, const AttentionCall& call);
// Takes all of a span's keys with its first piece, so it needs no merge.
void attend_plainly(const Queue& queue, const AttentionCall& call);

// For tq4: from Q to the output slot, and back within that slot.
void rotate_queries(const Queue& queue, const AttentionCall& call);
void unrotate_outputs(const Queue& queue, const AttentionCall& call);

}  // namespace ratoon::cuda
