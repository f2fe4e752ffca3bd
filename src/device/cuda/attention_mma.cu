// Attention on the tensor cores of any GPU.
#include "device/cuda/attention_copied.cuh"

namespace ratoon::cuda {
namespace {

template <class T, int Head>
__global__ void __launch_bounds__(kAttentionThreads, kBlocksPerMultiprocessor)
    attention_kernel(const __grid_constant__ AttentionCall call) {
  attend_to_copies<T, Head, WarpCores>(call);
}

}  // namespace

void attend_with_tensor_cores(const Queue& queue, const AttentionCall& call) {
  with_head(call, [&]<class T, int Head>(T, Layout<Head> layout) {
    launch(queue, "tensor-core attention", attention_kernel<T, Head>, layout.shape(call), call);
  });
}

}  // namespace ratoon::cuda
