// Attention in float32 with a warp for each query: the path for float32 slots, and the fallback.
#include "device/cuda/attention_item.cuh"

namespace ratoon::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kPerLane = 256 / 32;

template <class T>
__device__ void attend_query(const AttentionCall& call, const AttentionItem& item, int query) {
  const int lane = threadIdx.x % 32;
  const auto element = [&](const Tensor& slot, std::int64_t offset, int i) {
    const int d = lane + 32 * i;
    return d < call.head_dim ? float(static_cast<const T*>(slot.data)[offset + d]) : 0.0F;
  };
  const std::int64_t own = item.query_offset(call, query);
  float q[kPerLane];
  float output[kPerLane] = {};
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) q[i] = element(call.slots.q, own, i) * call.scale;

  float peak = -INFINITY;
  float total = 0;
  KeyCursor keys = item.keys;
  const int token = item.token(call, query);
  for (int position = item.mask.begin(token); position < item.mask.end(token); ++position) {
    const std::int64_t key = keys.row(position) * call.slots.k.stride + item.kv_head * call.head_dim;
    float score = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) score += q[i] * element(call.slots.k, key, i);
    score = warp_reduce(score, Sum());
    const float highest = fmaxf(peak, score);
    const float decay = expf(peak - highest);
    const float weight = expf(score - highest);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) output[i] = output[i] * decay + weight * element(call.slots.v, key, i);
    total = total * decay + weight;
    peak = highest;
  }
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    if (lane + 32 * i < call.head_dim)
      static_cast<T*>(call.slots.o.data)[own + lane + 32 * i] = T(output[i] / total);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    plain_attention_kernel(const __grid_constant__ AttentionCall call) {
  for_each_item(call, [&](const AttentionItem& item) {
    if (item.piece.begin > 0) return;
    wait_for_inputs();
    for (int query = threadIdx.x / 32; query < item.count; query += kThreads / 32)
      attend_query<T>(call, item, query);
  });
}

}  // namespace

void attend_plainly(const Queue& queue, const AttentionCall& call) {
  with_type(call.slots.q.type, [&]<class T>(T) {
    launch(queue, "plain attention", plain_attention_kernel<T>, {4U * call.multiprocessors, kThreads}, call);
  });
}

}  // namespace ratoon::cuda
