// tq4 holds keys and values rotated. So queries are rotated on their way to the output slot, attended there
// in place, and the result is turned back.
#include "device/cuda/attention_item.cuh"
#include "device/cuda/kv_rotation.cuh"

namespace ratoon::cuda {
namespace {

constexpr int kThreads = 256;

template <class T>
__global__ void __launch_bounds__(kThreads)
    rotate_heads_kernel(const __grid_constant__ AttentionCall call, bool back) {
  const int lanes = call.head_dim / 8;
  const auto* from = static_cast<const T*>(back ? call.slots.o.data : call.slots.q.data);
  for_each_item(call, [&](const AttentionItem& item) {
    if (item.piece.begin > 0) return;
    wait_for_inputs();
    for (int i = threadIdx.x; i < round_up(item.count * lanes, 32); i += kThreads) {
      const bool valid = i / lanes < item.count;
      const std::int64_t offset = item.query_offset(call, i / lanes) + i % lanes * 8;
      Pack<T, 8> stored{};
      if (valid) stored = *reinterpret_cast<const Pack<T, 8>*>(from + offset);
      Floats<8> x = cast<float>(stored);
      back ? unrotate_head(x, lanes) : rotate_head(x, lanes);
      if (valid) *reinterpret_cast<Pack<T, 8>*>(static_cast<T*>(call.slots.o.data) + offset) = cast<T>(x);
    }
  });
}

void rotate_heads(const Queue& queue, const AttentionCall& call, bool back) {
  with_type(call.slots.q.type, [&]<class T>(T) {
    launch(queue, "rotating heads", rotate_heads_kernel<T>, {4U * call.multiprocessors, kThreads}, call,
           back);
  });
}

}  // namespace

void rotate_queries(const Queue& queue, const AttentionCall& call) { rotate_heads(queue, call, false); }

void unrotate_outputs(const Queue& queue, const AttentionCall& call) { rotate_heads(queue, call, true); }

}  // namespace ratoon::cuda
