#include "device/cuda/cuda_device.h"
#include "device/cuda/kernel.cuh"

namespace ratoon::cuda {
namespace {

__global__ void angles_kernel(const int* positions, const float* frequencies, Rows<float> angles, int rows,
                              unsigned half) {
  const int row = thread_item() / half;
  const int i = thread_item() % half;
  wait_for_inputs();
  if (row < rows) sincosf(positions[row] * frequencies[i], angles.at(row, half + i), angles.at(row, i));
}

template <class T>
struct Targets {
  Rows<T> q, k, v;
  const int* kv_rows;
  int q_cols, kv_cols;
};

// A thread takes 4 elements from each half of a head. Rows that are all queries need no k, v or kv_rows.
template <class T>
__global__ void rope_kernel(Rows<T> qkv, Rows<float> angles, Targets<T> to, int rows, unsigned half) {
  const unsigned row_threads = (to.q_cols + 2 * to.kv_cols) / 8;
  const int row = thread_item() / row_threads;
  const unsigned pair = thread_item() % row_threads * 4;
  const int within = pair % half;
  int col = 2 * (pair - within) + within;
  wait_for_inputs();
  if (row >= rows) return;

  Floats<4> low = qkv.template load<4>(row, col);
  Floats<4> high = qkv.template load<4>(row, col + half);
  if (col < to.q_cols + to.kv_cols) {
    const Floats<4> cosines = angles.load<4>(row, within);
    const Floats<4> sines = angles.load<4>(row, within + half);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float x = low.values[i];
      const float y = high.values[i];
      low.values[i] = x * cosines.values[i] - y * sines.values[i];
      high.values[i] = y * cosines.values[i] + x * sines.values[i];
    }
  }

  Rows<T> slot = to.q;
  int target = row;
  if (col >= to.q_cols) {
    col -= to.q_cols;
    slot = col < to.kv_cols ? to.k : to.v;
    col -= col < to.kv_cols ? 0 : to.kv_cols;
    target = to.kv_rows[row];
  }
  if (target < 0) return;
  slot.store(target, col, low);
  slot.store(target, col + half, high);
}

}  // namespace

void CudaDevice::rotary_angles(Indices positions, Tensor frequencies, Tensor angles) {
  launch(queue(), "rotary_angles", angles_kernel, threads_for(std::int64_t{angles.rows} * frequencies.cols),
         positions.data(), static_cast<const float*>(frequencies.data), angles, angles.rows,
         frequencies.cols);
}

void CudaDevice::rotate(Tensor x, Tensor angles) { rotate_and_store(x, angles, {.q = x}); }

void CudaDevice::rotate_and_store(Tensor qkv, Tensor angles, const QkvTargets& to) {
  with_type(qkv.type, [&]<class T>(T) {
    launch(queue(), "rope", rope_kernel<T>, threads_for(std::int64_t{qkv.rows} * (qkv.cols / 8)), qkv, angles,
           {to.q, to.k, to.v, to.kv_rows.data(), to.q.cols, to.k.cols}, qkv.rows, angles.cols / 2);
  });
}

}  // namespace ratoon::cuda
