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
  const auto copy = [&](int key, const T* keys, const T* values, bool valid) {
    copy_async(shared.keys(stage).from(key / 8 * 8).at(first + key % 8, chunk), keys, valid);
    copy_async(shared.values(stage).from(key / 8 * 8).at(first + key % 8, chunk), values, valid);
  };
  const int first_row = item.keys.row(position);
  if (position + kKeys <= item.keys.run.end) {
    // Each warp has a scheduler to itself, so instructions for addresses would take as long as the products.
    const T* keys = at(call.slots.k, first_row + first);
    const T* values = at(call.slots.v, first_row + first);
    const unsigned step = kStep * call.slots.k.cols;
#pragma unroll
    for (int key = 0; key < kKeys; key += kStep, keys += step, values += step)
      copy(key, keys, values, in_head);
    return;
  }
  // The threads that copy the same keys each find the row of one.
  const int own = min(position + first + chunk * kStep % kKeys, item.mask.keys - 1);
  const int own_row = KeyCursor(item.keys).row(own);
#pragma unroll
  for (int key = 0; key < kKeys; key += kStep) {
    const int row = __shfl_sync(kAllLanes, own_row, key / kStep, Head / 8);
    copy(key, at(call.slots.k, row), at(call.slots.v, row),
         in_head && position + first + key < item.mask.keys);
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
