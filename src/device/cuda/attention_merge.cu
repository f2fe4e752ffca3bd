// Merges the results of a token's pieces, in the order of their positions. A piece that the token cannot see
// adds exact zeros, so the drafts that follow a token do not change its bits.
#include <cfloat>

#include "device/cuda/attention_work.h"
#include "device/cuda/mma.cuh"

namespace ratoon::cuda {
namespace {

constexpr int kWarps = 8;

// A warp merges 32 columns of one head.
template <class T>
__device__ void merge(const AttentionCall& call, SplitToken token, int head, int col) {
  const int lane = threadIdx.x % 32;
  const int heads = call.kv_heads * call.group;
  const std::int64_t first = std::int64_t{token.partial} * heads + head;
  const std::int64_t step = std::int64_t{token.step} * heads;
  const auto weight_of = [&](int piece) {
    return piece < token.pieces ? call.partial_weights[first + piece * step] : PartialWeight{-FLT_MAX, 0};
  };
  float peak = -FLT_MAX;
#pragma unroll 4
  for (int piece = lane; piece < token.pieces; piece += 32) peak = fmaxf(peak, weight_of(piece).peak);
  peak = warp_reduce(peak, Max());

  const float* sums = call.partial_sums + first * call.head_dim + min(col, call.head_dim - 1);
  float sum = 0;
  float total = 0;
  for (int base = 0; base < token.pieces; base += 32) {
    // All the loads first, so that their latencies overlap.
    const PartialWeight own = weight_of(base + lane);
    float values[32];
#pragma unroll
    for (int i = 0; i < 32; ++i, sums += step * call.head_dim)
      values[i] = base + i < token.pieces ? *sums : 0;
    const float own_decay = fast_exp2(own.peak - peak);
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const float decay = __shfl_sync(kAllLanes, own_decay, i);
      sum = fmaf(decay, values[i], sum);
      total = fmaf(decay, __shfl_sync(kAllLanes, own.total, i), total);
    }
  }
  T* out = static_cast<T*>(call.slots.o.data) + token.row * call.slots.o.stride + head * call.head_dim;
  // Rounded as a span in one piece is.
  if (col < call.head_dim) out[col] = T(sum * (1 / total));
}

template <class T>
__global__ void __launch_bounds__(32 * kWarps) merge_kernel(const __grid_constant__ AttentionCall call) {
  const int per_head = ceil_div(call.head_dim, 32);
  const int per_token = call.kv_heads * call.group * per_head;
  const int tasks = call.work->split_tokens * per_token;
  const SplitToken* tokens = call.work->split_token_list();
  // Neighbouring tasks go to different multiprocessors.
  for (int task = threadIdx.x / 32 * gridDim.x + blockIdx.x; task < tasks; task += gridDim.x * kWarps) {
    const SplitToken token = tokens[task / per_token];
    wait_for_inputs();
    merge<T>(call, token, task % per_token / per_head, task % per_head * 32 + threadIdx.x % 32);
  }
  wait_for_inputs();
}

}  // namespace

void merge_pieces(const Queue& queue, const AttentionCall& call) {
  launch(queue, "merging attention",
         call.slots.q.type == DType::float16 ? merge_kernel<__half> : merge_kernel<__nv_bfloat16>,
         {2U * call.multiprocessors, 32 * kWarps}, call);
}

}  // namespace ratoon::cuda
