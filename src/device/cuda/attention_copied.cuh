// Attention over keys and values of the activation type, which are copied as they are.
#pragma once

#include "device/cuda/attention_tile.cuh"

namespace ratoon::cuda {

// Starts loading the keys and values from `position`. Those past the end are zeros: their rows may hold NaN.
template <class T, int Head>
__device__ __forceinline__ void load_keys(const AttentionCall& call, AttentionItem& item, int position,
                                          Layout<Head> shared, int stage) {
  constexpr int kKeys = Layout<Head>::kKeys;
  constexpr int kStep = kAttentionThreads / (Head / 8);
  const int chunk = threadIdx.x % (Head / 8);
  const int first = threadIdx.x / (Head / 8);
  const bool in_head = chunk * 8 < call.head_dim;
  const int col = item.kv_head * call.head_dim + (in_head ? chunk * 8 : 0);
  const auto at = [&](const Tensor& slot, int row) {
    return static_cast<const T*>(slot.data) + (std::int64_t{row} * call.slots.k.cols + col);
  };
  const int first_row = item.keys.row(position);
  if (position + kKeys <= item.keys.run.end) {
    // Each warp has a scheduler to itself, so instructions for addresses would take as long as the products.
    const T* keys = at(call.slots.k, first_row + first);
    const T* values = at(call.slots.v, first_row + first);
    const unsigned step = kStep * call.slots.k.cols;
#pragma unroll
    for (int key = 0; key < kKeys; key += kStep, keys += step, values += step) {
      copy_async(shared.keys(stage).from(key / 8 * 8).at(first + key % 8, chunk), keys, in_head);
      copy_async(shared.values(stage).from(key / 8 * 8).at(first + key % 8, chunk), values, in_head);
    }
    return;
  }
  KeyCursor cursor = item.keys;
#pragma unroll 1
  for (int key = first; key < kKeys; key += kStep) {
    const bool exists = position + key < item.mask.keys;
    const int row = exists ? cursor.row(position + key) : first_row;
    copy_async(shared.keys(stage).at(key, chunk), at(call.slots.k, row), exists && in_head);
    copy_async(shared.values(stage).at(key, chunk), at(call.slots.v, row), exists && in_head);
  }
}

template <class T, int Head>
struct CopiedKeys {
  __device__ __forceinline__ void start(const AttentionCall& call, AttentionItem& item, int position,
                                        Layout<Head> shared, int stage) {
    load_keys<T>(call, item, position, shared, stage);
  }
  __device__ void finish(Layout<Head> /*shared*/, int /*stage*/) const {}
};

template <class T, int Head, class Cores>
__device__ __forceinline__ void attend_to_copies(const AttentionCall& call) {
  const auto shared = Layout<Head>::of_block();
  for_each_item(call, [&](const AttentionItem& item) {
    if constexpr (Layout<Head>::kQueries > kOneBlockTile) {
      if (item.height > kOneBlockTile)
        return attend<T, Head, 2, CopiedKeys<T, Head>, Cores>(call, item, shared);
    }
    attend<T, Head, 1, CopiedKeys<T, Head>, Cores>(call, item, shared);
  });
}

}  // namespace ratoon::cuda
