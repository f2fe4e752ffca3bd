#include "device/cuda/cuda_device.h"
#include "device/cuda/kernel.cuh"

namespace ratoon::cuda {
namespace {

template <class T>
__global__ void flow_kernel(Rows<float> x, Rows<float> velocity, Rows<float> target, const float* pulls,
                            float time, float length, Rows<T> out, int rows, int cols) {
  const int row = thread_item() / cols;
  const int col = thread_item() % cols;
  wait_for_inputs();
  if (row >= rows) return;
  const float now = *x.at(row, col);
  const float speed = *velocity.at(row, col);
  const float next = now - length * (speed - pulls[row] * (*target.at(row, col) - (now - time * speed)));
  *x.at(row, col) = next;
  *out.at(row, col) = T(next);
}

}  // namespace

void CudaDevice::flow(const FlowStep& step, Tensor out) {
  with_type(out.type, [&]<class T>(T) {
    launch(queue(), "flow", flow_kernel<T>, threads_for(std::int64_t{out.rows} * out.cols), step.x,
           step.velocity, step.target, step.pulls, step.time, step.length, out, out.rows, out.cols);
  });
}

}  // namespace ratoon::cuda
