// Attention in float32 with a warp for each query: the path for float32 slots, and the fallback.
#include "device/cuda/attention_item.cuh"

namespace ratoon::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kPerLane = 256 / 32;

// Element d of one head of a key or value.
template <class T, KvFormat Format>
__device__ float kv_element(const AttentionCall& call, const Tensor& slot, int row, int head, int d) {
  if (d >= call.head_dim) return 0;
  if constexpr (Format == KvFormat::plain) {
    return float(static_cast<const T*>(slot.data)[row * slot.stride + head * call.head_dim + d]);
  } else {
    const KvLayout layout{Format, call.kv_heads, call.head_dim};
    const float* words = static_cast<const float*>(slot.data) + row * slot.stride;
    const std::uint8_t* codes = reinterpret_cast<const std::uint8_t*>(words) + layout.codes_at(head);
    return Format == KvFormat::fp8
               ? fp8_value(codes[d])
               : tq4_value(codes[d / 2] >> d % 2 * 4 & 15) * words[layout.scale_at(head) / 4];
  }
}

template <class T, KvFormat Format>
__device__ void attend_query(const AttentionCall& call, const AttentionItem& item, int query) {
  const int lane = threadIdx.x % 32;
  const std::int64_t own = item.query_offset(call, query);
  float q[kPerLane];
  float output[kPerLane] = {};
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    const int d = lane + 32 * i;
    q[i] = d < call.head_dim ? float(static_cast<const T*>(call.slots.q.data)[own + d]) * call.scale : 0;
  }

  float peak = -INFINITY;
  float total = 0;
  KeyCursor keys = item.keys;
  const int token = item.token(call, query);
  for (int position = item.mask.begin(token); position < item.mask.end(token); ++position) {
    const int row = keys.row(position);
    const auto element = [&](const Tensor& slot, int i) {
      return kv_element<T, Format>(call, slot, row, item.kv_head, lane + 32 * i);
    };
    float score = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) score += q[i] * element(call.slots.k, i);
    score = warp_reduce(score, Sum());
    const float highest = fmaxf(peak, score);
    const float decay = expf(peak - highest);
    const float weight = expf(score - highest);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) output[i] = output[i] * decay + weight * element(call.slots.v, i);
    total = total * decay + weight;
    peak = highest;
  }
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    if (lane + 32 * i < call.head_dim)
      static_cast<T*>(call.slots.o.data)[own + lane + 32 * i] = T(output[i] / total);
  }
}

template <class T, KvFormat Format>
__global__ void __launch_bounds__(kThreads)
    plain_attention_kernel(const __grid_constant__ AttentionCall call) {
  for_each_item(call, [&](const AttentionItem& item) {
    if (item.piece.begin > 0) return;
    wait_for_inputs();
    for (int query = threadIdx.x / 32; query < item.count; query += kThreads / 32)
      attend_query<T, Format>(call, item, query);
  });
}

}  // namespace

void attend_plainly(const Queue& queue, const AttentionCall& call) {
  with_type(call.slots.q.type, [&]<class T>(T) {
    auto kernel = plain_attention_kernel<T, KvFormat::plain>;
    if (call.format == KvFormat::fp8) kernel = plain_attention_kernel<T, KvFormat::fp8>;
    if (call.format == KvFormat::tq4) kernel = plain_attention_kernel<T, KvFormat::tq4>;
    launch(queue, "plain attention", kernel, {4U * call.multiprocessors, kThreads}, call);
  });
}

}  // namespace ratoon::cuda
