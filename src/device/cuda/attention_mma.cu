// Attention on tensor cores over keys and values of the activation type, which are copied as they are.
#include "device/cuda/attention_tile.cuh"

namespace ratoon::cuda {
namespace {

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
  const auto copy = [&](int key, int row, bool valid) {
    const std::int64_t offset = std::int64_t{row} * call.slots.k.cols + col;
    copy_async(shared.keys(stage).at(key, chunk), static_cast<const T*>(call.slots.k.data) + offset, valid);
    copy_async(shared.values(stage).at(key, chunk), static_cast<const T*>(call.slots.v.data) + offset, valid);
  };
  const int first_row = item.keys.row(position);
  if (position + kKeys <= item.keys.run.end) {
#pragma unroll
    for (int key = 0; key < kKeys; key += kStep) copy(first + key, first_row + first + key, in_head);
    return;
  }
  KeyCursor cursor = item.keys;
#pragma unroll 1
  for (int key = first; key < kKeys; key += kStep) {
    const bool exists = position + key < item.mask.keys;
    copy(key, exists ? cursor.row(position + key) : first_row, exists && in_head);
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

template <class T, int Head>
__global__ void __launch_bounds__(kAttentionThreads, kBlocksPerMultiprocessor)
    attention_kernel(const __grid_constant__ AttentionCall call) {
  const auto shared = Layout<Head>::of_block();
  for_each_item(call, [&](const AttentionItem& item) {
    if constexpr (Layout<Head>::kQueries > kOneBlockTile) {
      if (item.height > kOneBlockTile) return attend<T, Head, 2, CopiedKeys<T, Head>>(call, item, shared);
    }
    attend<T, Head, 1, CopiedKeys<T, Head>>(call, item, shared);
  });
}

template <int Head>
void launch_for_head(const Queue& queue, const AttentionCall& call) {
  launch(queue, "tensor-core attention",
         call.slots.q.type == DType::float16 ? attention_kernel<__half, Head>
                                             : attention_kernel<__nv_bfloat16, Head>,
         Layout<Head>::shape(call), call);
}

}  // namespace

void attend_with_tensor_cores(const Queue& queue, const AttentionCall& call) {
  if (call.head_dim <= 64) return launch_for_head<64>(queue, call);
  if (call.head_dim <= 128) return launch_for_head<128>(queue, call);
  launch_for_head<256>(queue, call);
}

}  // namespace ratoon::cuda
