#include "device/cuda/cuda_device.h"
#include "device/cuda/kernel.cuh"

namespace ratoon::cuda {
namespace {

template <class T>
__global__ void patches_kernel(const float* images, const PatchPlace* places, int side, Rows<T> out, int rows,
                               int cols) {
  const int row = thread_item() / cols;
  const int col = thread_item() % cols;
  wait_for_inputs();
  if (row >= rows) return;
  const int line = col / (3 * side);
  *out.at(row, col) =
      T(line < side ? images[places[row].corner + line * places[row].stride + col % (3 * side)] : 0);
}

}  // namespace

void CudaDevice::cut_patches(const float* images, const PatchPlace* places, int side, Tensor out) {
  with_type(out.type, [&]<class T>(T) {
    launch(queue(), "patches", patches_kernel<T>, threads_for(std::int64_t{out.rows} * out.cols), images,
           places, side, out, out.rows, out.cols);
  });
}

}  // namespace ratoon::cuda
