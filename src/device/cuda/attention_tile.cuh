// Attention on tensor cores, with a running softmax. A block holds a tile of queries while blocks of keys
// stream past it. Those begin at fixed positions, so the result does not depend on where the rows lie.
#pragma once

#include <cfloat>

#include "device/cuda/attention_item.cuh"
#include "device/cuda/mma.cuh"

namespace ratoon::cuda {

constexpr int kAttentionThreads = 128;

// `Head` is the head size, padded with zeros.
template <int Head>
struct Layout {
  static constexpr int kQueries = tallest_tile(Head);
  static constexpr int kKeys = Head > 128 ? kKeyBlock / 2 : kKeyBlock;
  static constexpr int kBytes = (kQueries + 4 * kKeys) * SharedTile<Head>::kRowBytes;

  SharedTile<Head> queries;

  static LaunchShape shape(const AttentionCall& call) {
    return {static_cast<unsigned>(kBlocksPerMultiprocessor * call.multiprocessors), kAttentionThreads,
            kBytes};
  }
  __device__ static Layout of_block() {
    extern __shared__ __align__(1024) char attention_memory[];
    return {{shared_address(attention_memory)}};
  }

  // One stage is computed on while the other loads.
  __device__ SharedTile<Head> keys(int stage) const { return queries.from(kQueries + 2 * stage * kKeys); }
  __device__ SharedTile<Head> values(int stage) const { return keys(stage).from(kKeys); }
};

// Calls f with a value of the element type, and a Layout that holds the call's heads.
template <class F>
void with_head(const AttentionCall& call, F f) {
  with_half_type(call.slots.q.type, [&](auto element) {
    call.head_dim <= 64    ? f(element, Layout<64>())
    : call.head_dim <= 128 ? f(element, Layout<128>())
                           : f(element, Layout<256>());
  });
}

// One warp's `Blocks` times 16 queries, which the blocks take in turns of 8. A lane has two rows of each
// block.
template <class T, int Head, int Blocks>
struct WarpState {
  static constexpr int kKeys = Layout<Head>::kKeys;

  float output[Blocks][Head / 8][4] = {};
  float scores[Blocks][kKeys / 8][4];
  float peak[Blocks][2];
  float total[Blocks][2] = {};  // of this lane's columns
  const int lane = threadIdx.x % 32;

  __device__ WarpState() {
#pragma unroll
    for (auto& rows : peak) rows[0] = rows[1] = -FLT_MAX;
  }

  // Where a block's upper or lower 8 rows begin.
  __device__ static constexpr int first_row(int block, int lower) { return 8 * (lower * Blocks + block); }

  __device__ __forceinline__ void score(SharedTile<Head> queries, SharedTile<Head> keys) {
    memset(scores, 0, sizeof scores);
#pragma unroll
    for (int d = 0; d < Head / 16; ++d) {
      Fragment q[Blocks];
#pragma unroll
      for (int m = 0; m < Blocks; ++m)
        q[m] = Fragment::load(queries.from(first_row(m, lane / 8 % 2)).at(lane % 8, 2 * d + lane / 16));
#pragma unroll
      for (int n = 0; n < kKeys / 16; ++n) {
        const Fragment k =
            Fragment::load(keys.from(16 * n).at(lane % 8 + lane / 16 * 8, 2 * d + lane / 8 % 2));
#pragma unroll
        for (int m = 0; m < Blocks; ++m) {
          multiply_add<T>(scores[m][2 * n], q[m], k.parts[0], k.parts[1]);
          multiply_add<T>(scores[m][2 * n + 1], q[m], k.parts[2], k.parts[3]);
        }
      }
    }
  }

  __device__ __forceinline__ void hide(const AttentionCall& call, const AttentionItem& item, int first,
                                       int position, int m) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int token = item.token(call, first + first_row(m, r) + lane / 4);
      const int begin = item.mask.begin(token) - position - lane % 4 * 2;
      const int end = item.mask.end(token) - position - lane % 4 * 2;
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        const int key = i / 2 * 8 + i % 2;
        if (key < begin || key >= end) scores[m][i / 2][2 * r + i % 2] = -INFINITY;
      }
    }
  }

  // Turns the scores into weights relative to the highest so far. `scale` includes log2(e).
  __device__ __forceinline__ void weigh(float scale, int m) {
    float decays[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int at = 2 * r;
      float highest = -INFINITY;
#pragma unroll
      for (auto& four : scores[m]) highest = fmaxf(highest, fmaxf(four[at], four[at + 1]));
      highest = fmaxf(peak[m][r], warp_reduce<4>(highest, Max()) * scale);
      decays[r] = fast_exp2(peak[m][r] - highest);
      peak[m][r] = highest;
      float sum = total[m][r] * decays[r];
#pragma unroll
      for (auto& four : scores[m]) {
        four[at] = fast_exp2(fmaf(four[at], scale, -highest));
        four[at + 1] = fast_exp2(fmaf(four[at + 1], scale, -highest));
        sum += four[at] + four[at + 1];
      }
      total[m][r] = sum;
    }
    // Far into a span, a higher score is rare.
    if (__all_sync(kAllLanes, decays[0] == 1 && decays[1] == 1)) return;
#pragma unroll
    for (int i = 0; i < Head / 2; ++i) output[m][i / 4][i % 4] *= decays[i % 4 / 2];
  }

  // Of the nth 16 keys. Two sums side by side already lie as one left operand does.
  __device__ __forceinline__ Fragment weights(int m, int n) const {
    Fragment packed;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* pair = &scores[m][2 * n + i / 2][i % 2 * 2];
      packed.parts[i] = pack_pair<T>(pair[0], pair[1]);
    }
    return packed;
  }

  __device__ __forceinline__ void mix(SharedTile<Head> values) {
#pragma unroll
    for (int n = 0; n < kKeys / 16; ++n) {
      Fragment left[Blocks];
#pragma unroll
      for (int m = 0; m < Blocks; ++m) left[m] = weights(m, n);
#pragma unroll
      for (int d = 0; d < Head / 16; ++d) {
        const Fragment v = Fragment::load_transposed(values.from(16 * n).at(lane % 16, 2 * d + lane / 16));
#pragma unroll
        for (int m = 0; m < Blocks; ++m) {
          multiply_add<T>(output[m][2 * d], left[m], v.parts[0], v.parts[1]);
          multiply_add<T>(output[m][2 * d + 1], left[m], v.parts[2], v.parts[3]);
        }
      }
    }
  }

  __device__ __forceinline__ void store(SharedTile<Head> to) {
#pragma unroll
    for (int r = 0; r < 2 * Blocks; ++r) {
      const float factor = 1 / warp_reduce<4>(total[r / 2][r % 2], Sum());
#pragma unroll
      for (int chunk = 0; chunk < Head / 8; ++chunk) {
        const float* pair = &output[r / 2][chunk][r % 2 * 2];
        *static_cast<std::uint32_t*>(
            __cvta_shared_to_generic(to.from(first_row(r / 2, r % 2)).at(lane / 4, chunk) + lane % 4 * 4)) =
            pack_pair<T>(pair[0] * factor, pair[1] * factor);
      }
    }
  }

  // Leaves the sums as they are, for the merge.
  __device__ __forceinline__ void store_partial(const AttentionCall& call, const AttentionItem& item,
                                                int first) {
#pragma unroll
    for (int r = 0; r < 2 * Blocks; ++r) {
      const float sum = warp_reduce<4>(total[r / 2][r % 2], Sum());
      const int query = first + first_row(r / 2, r % 2) + lane / 4;
      if (query >= item.count) continue;
      const std::int64_t at = item.partial_index(call, query);
      if (lane % 4 == 0) call.partial_weights[at] = {peak[r / 2][r % 2], sum};
      float* to = call.partial_sums + at * partial_width(call.head_dim) + lane % 4 * 4;
#pragma unroll
      for (int chunk = 0; chunk < Head / 8; chunk += 2) {
        const float* low = &output[r / 2][chunk][r % 2 * 2];
        const float* high = &output[r / 2][chunk + 1][r % 2 * 2];
        if (chunk * 8 < call.head_dim)
          *reinterpret_cast<float4*>(to + chunk * 8) = {low[0], low[1], high[0], high[1]};
      }
    }
  }
};

// Products that each warp makes for itself.
struct WarpCores {
  static constexpr bool kWarpsAlone = true;

  __device__ static void publish_copies() {}

  // Takes in a stage of keys and values. `meanwhile` asks for the next, and `soften` turns a block's scores
  // into weights.
  template <class T, int Head, int Blocks, class Meanwhile, class Soften>
  __device__ __forceinline__ static void step(WarpState<T, Head, Blocks>& state, Layout<Head> shared,
                                              int stage, int first, bool has_queries, Meanwhile meanwhile,
                                              Soften soften) {
    meanwhile();
    if (!has_queries) return;
    state.score(shared.queries.from(first), shared.keys(stage));
#pragma unroll
    for (int m = 0; m < Blocks; ++m) soften(m);
    state.mix(shared.values(stage));
  }
};

// A piece is too short to hide the wait for memory, so its start is brought to the cache ahead of time.
__device__ inline void prefetch_keys(const AttentionCall& call, const AttentionItem& item, int begin,
                                     int end) {
  const int position = begin + static_cast<int>(threadIdx.x);
  if (call.format != KvFormat::plain || position >= min(end, item.keys.run.end)) return;
  const std::int64_t first =
      std::int64_t{position + item.keys.run.offset} * call.slots.k.cols + item.kv_head * call.head_dim;
  for (int col = 0; col < call.head_dim; col += 64) {
    prefetch(static_cast<const std::uint16_t*>(call.slots.k.data) + first + col);
    prefetch(static_cast<const std::uint16_t*>(call.slots.v.data) + first + col);
  }
}

// `Source` brings a block of keys and values to a stage: `start` asks for them, and they are there once
// `finish` has run and the copies have been waited for.
template <class T, int Head, int Blocks, class Source, class Cores>
__device__ __forceinline__ void attend(const AttentionCall& call, AttentionItem item, Layout<Head> shared) {
  constexpr int kKeys = Layout<Head>::kKeys;
  constexpr int kRows = 16 * Blocks;
  // A few queries busy only one warp. Two blocks on a multiprocessor choose those of different schedulers.
  const int turn = Cores::kWarpsAlone && Blocks == 1 && blockIdx.x >= call.multiprocessors ? 2 : 0;
  const int first = (threadIdx.x / 32 ^ turn) * kRows;  // of this warp's queries
  const SharedTile<Head> queries = shared.queries.from(first);
  const auto for_each_chunk = [&](auto f) {
    constexpr int kRowsAtOnce = 32 / (Head / 8);
    const int chunk = threadIdx.x % (Head / 8);
    const int rows = chunk * 8 < call.head_dim ? item.count - first : 0;
    // Finding a row takes a division, so each lane finds only one.
    const std::int64_t start = item.query_offset(call, 0);
    const auto own = static_cast<int>(
        item.query_offset(call, min(first + static_cast<int>(threadIdx.x % kRows), item.count - 1)) - start);
#pragma unroll
    for (int i = 0; i < kRows; i += kRowsAtOnce) {
      const int row = i + threadIdx.x % 32 / (Head / 8);
      f(queries.at(row, chunk), start + min(chunk * 8, call.head_dim - 8) + __shfl_sync(kAllLanes, own, row),
        row < rows);
    }
  };
  int begin = item.mask.begin(item.token(call, 0)) / kKeys * kKeys;
  int end = item.mask.end(item.token(call, item.count - 1));
  if constexpr (Blocks == 1) {
    begin = max(begin, item.piece.begin);
    end = min(end, item.piece.end);
  }
  const bool has_queries = first < item.count;
  // Every query of this warp sees the keys between these.
  const int common_begin = item.mask.begin(item.token(call, first + kRows - 1));
  const int common_end = item.mask.end(item.token(call, first));

  Source source;
  if (Blocks == 1 && item.piece.partial >= 0) prefetch_keys(call, item, begin, end);
  wait_for_inputs();
  if (Blocks > 1 || begin < end) {
    source.start(call, item, begin, shared, 0);
    if (Blocks > 1 || has_queries) {
      for_each_chunk([&](std::uint32_t address, std::int64_t offset, bool valid) {
        copy_async(address, static_cast<const T*>(call.slots.q.data) + offset, valid);
      });
    }
    source.finish(shared, 0);
  }

  WarpState<T, Head, Blocks> state;
  for (int position = begin, stage = 0; position < end; position += kKeys, stage ^= 1) {
    wait_for_copies();
    Cores::publish_copies();
    __syncthreads();
    const bool more = position + kKeys < end;
    const auto meanwhile = [&] {
      if (more) source.start(call, item, position + kKeys, shared, stage ^ 1);
    };
    Cores::step(state, shared, stage, first, has_queries, meanwhile, [&](int block) {
      if (position < common_begin || position + kKeys > common_end)
        state.hide(call, item, first, position, block);
      state.weigh(call.scale * 1.44269504F, block);
    });
    if (more) source.finish(shared, stage ^ 1);
  }

  if (Blocks == 1 && item.piece.partial >= 0) {
    state.store_partial(call, item, first);
  } else if (Blocks > 1 || has_queries) {
    // Through the queries' place, so that global writes are whole chunks.
    __syncwarp();
    state.store(queries);
    __syncwarp();
    for_each_chunk([&](std::uint32_t address, std::int64_t offset, bool valid) {
      store_if(valid, static_cast<T*>(call.slots.o.data) + offset,
               *static_cast<const uint4*>(__cvta_shared_to_generic(address)));
    });
  }
  __syncthreads();
}

}  // namespace ratoon::cuda
