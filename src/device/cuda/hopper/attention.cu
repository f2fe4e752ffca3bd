// Attention on Hopper's asynchronous tensor cores. They read queries and keys straight from shared memory,
// and work on one block of queries while the other's scores become weights.
#include "device/cuda/attention_copied.cuh"
#include "device/cuda/hopper/wgmma.cuh"

namespace ratoon::cuda::hopper {
namespace {

struct GroupCores {
  static constexpr bool kWarpsAlone = false;

  // The tensor cores see shared memory by another path than the copies wrote it.
  __device__ static void publish_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

  template <class T, int Head, int Blocks, class Meanwhile, class Soften>
  __device__ __forceinline__ static void step(WarpState<T, Head, Blocks>& state, Layout<Head> shared,
                                              int stage, int /*first*/, bool /*has_queries*/,
                                              Meanwhile meanwhile, Soften soften) {
    constexpr int kKeys = Layout<Head>::kKeys;
    constexpr int kEightRows = 8 * SharedTile<Head>::kRowBytes;
    stage = __shfl_sync(kAllLanes, stage, 0);  // so that the descriptors stay in the warp's own registers
    const Descriptor queries(shared.queries.address, Blocks * kEightRows);
    const Descriptor keys(shared.keys(stage).address, kEightRows);
    const Descriptor values(shared.values(stage).address, kEightRows);
    begin_products();
#pragma unroll
    for (int m = 0; m < Blocks; ++m) {
      float* scores = state.scores[m][0];
      multiply_shared<T, kKeys, false>(scores, queries.after(m * kEightRows), keys.after(0));
#pragma unroll
      for (int d = 1; d < Head / 16; ++d) {
        const int byte = d / 4 * 1024 + d % 4 * 32;
        multiply_shared<T, kKeys>(scores, queries.after(m * kEightRows + byte), keys.after(byte));
      }
      end_product_group();
    }
    meanwhile();
#pragma unroll
    for (int m = 0; m < Blocks; ++m) {
      wait_for_product_groups<Blocks - 1>();
      pin<kKeys / 2>(state.scores[m][0]);
      soften(m);
      Fragment weights[kKeys / 16];
#pragma unroll
      for (int n = 0; n < kKeys / 16; ++n) weights[n] = state.weights(m, n);
      pin<Head / 2>(state.output[m][0]);
      begin_products();
#pragma unroll
      for (int n = 0; n < kKeys / 16; ++n)
        multiply_registers<T, Head>(state.output[m][0], weights[n], values.after(2 * n * kEightRows));
      end_product_group();
    }
    wait_for_product_groups<0>();
    pin<Blocks * Head / 2>(state.output[0][0]);
  }
};

template <class T, int Head>
__global__ void __launch_bounds__(kAttentionThreads, kBlocksPerMultiprocessor)
    attention_kernel(const __grid_constant__ AttentionCall call) {
  attend_to_copies<T, Head, GroupCores>(call);
}

}  // namespace

void attend_with_tensor_cores(const Queue& queue, const AttentionCall& call) {
  with_head(call, [&]<class T, int Head>(T, Layout<Head> layout) {
    launch(queue, "tensor-core attention", attention_kernel<T, Head>, layout.shape(call), call);
  });
}

}  // namespace ratoon::cuda::hopper
