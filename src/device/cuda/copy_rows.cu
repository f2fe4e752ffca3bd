#include "device/cuda/cuda_device.h"
#include "device/cuda/kernel.cuh"

namespace ratoon::cuda {
namespace {

template <class From, class To>
__global__ void copy_rows_kernel(Rows<From> from, const int* from_rows, Rows<To> to, const int* to_rows,
                                 int rows, unsigned packs) {
  const int i = thread_item() / packs;
  const int col = thread_item() % packs * 8;
  wait_for_inputs();
  if (i >= rows) return;
  const int target = to_rows ? to_rows[i] : i;
  if (target >= 0) to.store(target, col, from.load(from_rows ? from_rows[i] : i, col));
}

}  // namespace

// Also converts, which loading relies on.
void CudaDevice::copy_rows(Tensor from, Indices from_rows, Tensor to, Indices to_rows) {
  const int rows = from_rows.empty() ? from.rows : static_cast<int>(from_rows.size());
  const int packs = from.cols / 8;
  with_type(from.type, [&]<class From>(From) {
    with_type(to.type, [&]<class To>(To) {
      launch(queue(), "copy_rows", copy_rows_kernel<From, To>, threads_for(std::int64_t{rows} * packs), from,
             from_rows.data(), to, to_rows.data(), rows, packs);
    });
  });
}

int compiled_capability() {
  cudaFuncAttributes attributes{};
  if (cudaFuncGetAttributes(&attributes, copy_rows_kernel<float, float>) == cudaSuccess)
    return attributes.ptxVersion;
  cudaGetLastError();
  return 0;
}

}  // namespace ratoon::cuda
