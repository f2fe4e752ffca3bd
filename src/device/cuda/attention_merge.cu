// Merges the results of a token's pieces, in the order of their positions. A piece that the token cannot see
// adds exact zeros, so the drafts that follow a token do not change its bits.
#include <cfloat>

#include "device/cuda/attention_work.h"
#include "device/cuda/mma.cuh"

namespace ratoon::cuda {
namespace {

constexpr int kWarps = 7;
constexpr int kColumns = 128;  // that a warp merges, of one head
constexpr int kBatch = 16;     // of pieces, whose loads wait together

template <class T>
__device__ void merge(const AttentionCall& call, SplitToken token, int head, int place) {
  const int lane = threadIdx.x % 32;
  const int heads = call.kv_heads * call.group;
  const std::int64_t first = std::int64_t{token.partial} * heads + head;
  const std::int64_t step = std::int64_t{token.step} * heads;
  const auto weight_of = [&](int piece) {
    return piece < token.pieces ? call.partial_weights[first + piece * step] : PartialWeight{-FLT_MAX, 0};
  };
  const int width = partial_width(call.head_dim);
  const float* next = call.partial_sums + first * width + min(place, width - 4);
  PartialWeight own;
  Floats<4> values[kBatch];
  const auto load = [&](int base) {
    own = weight_of(base + lane % kBatch);
#pragma unroll
    for (int i = 0; i < kBatch; ++i, next += step * width)
      values[i] = base + i < token.pieces ? *reinterpret_cast<const Floats<4>*>(next) : Floats<4>{};
  };
  load(0);
  float peak = own.peak;
#pragma unroll 4
  for (int piece = kBatch + lane; piece < token.pieces; piece += 32)
    peak = fmaxf(peak, weight_of(piece).peak);
  peak = warp_reduce(peak, Max());

  Floats<4> sums{};
  float total = 0;
  for (int base = kBatch;; base += kBatch) {
    const float own_decay = fast_exp2(own.peak - peak);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float decay = __shfl_sync(kAllLanes, own_decay, i);
      total = fmaf(decay, __shfl_sync(kAllLanes, own.total, i), total);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums.values[j] = fmaf(decay, values[i].values[j], sums.values[j]);
    }
    if (base >= token.pieces) break;
    load(base);
  }
  // Rounded as a span in one piece is.
  const float factor = 1 / total;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int col = place / 16 * 16 + 8 * i + place % 16 / 2;
    const Floats<2> pair{sums.values[2 * i] * factor, sums.values[2 * i + 1] * factor};
    if (col < call.head_dim) Rows<T>(call.slots.o).store(token.row, head * call.head_dim + col, pair);
  }
}

// Few registers leave room for the kernels before and after it.
template <class T>
__global__ void __launch_bounds__(640, 1) merge_kernel(const __grid_constant__ AttentionCall call) {
  const int per_head = ceil_div(call.head_dim, kColumns);
  const int per_token = call.kv_heads * call.group * per_head;
  const int tasks = call.work->split_tokens * per_token;
  const SplitToken* tokens = call.work->split_token_list();
  // Neighbouring tasks go to different multiprocessors.
  for (int task = threadIdx.x / 32 * gridDim.x + blockIdx.x; task < tasks; task += gridDim.x * kWarps) {
    const SplitToken token = tokens[task / per_token];
    wait_for_inputs();
    merge<T>(call, token, task % per_token / per_head, task % per_head * kColumns + threadIdx.x % 32 * 4);
  }
  wait_for_inputs();
}

}  // namespace

void merge_pieces(const Queue& queue, const AttentionCall& call) {
  launch(queue, "merging attention",
         call.slots.q.type == DType::float16 ? merge_kernel<__half> : merge_kernel<__nv_bfloat16>,
         {1U * call.multiprocessors, 32 * kWarps}, call);
}

}  // namespace ratoon::cuda
