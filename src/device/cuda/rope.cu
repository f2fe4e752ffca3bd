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

// A thread's share of a row: 4 elements from each half of a head's rotated part, or of the rest of it.
struct Pairs {
  int row, col, within, half;
  bool turns;
  Floats<4> low, high;

  __device__ Pairs(unsigned row_threads, unsigned head_dim, int frequencies)
      : row(thread_item() / row_threads) {
    const unsigned pair = thread_item() % row_threads * 4;
    within = pair % (head_dim / 2);
    turns = within < frequencies;
    col = 2 * (pair - within) + within + (turns ? 0 : frequencies);
    half = turns ? frequencies : head_dim / 2 - frequencies;
  }

  template <class T>
  __device__ void load_rotated(Rows<T> from, Rows<float> angles) {
    const Floats<4> cosines = turns ? angles.load<4>(row, within) : Floats<4>{};
    const Floats<4> sines = turns ? angles.load<4>(row, within + half) : Floats<4>{};
    low = from.template load<4>(row, col);
    high = from.template load<4>(row, col + half);
    if (!turns) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float x = low.values[i];
      const float y = high.values[i];
      low.values[i] = fmaf(x, cosines.values[i], -y * sines.values[i]);
      high.values[i] = fmaf(y, cosines.values[i], x * sines.values[i]);
    }
  }

  template <class T>
  __device__ void store(Rows<T> to, int to_row, int to_col) const {
    to.store(to_row, to_col, low);
    to.store(to_row, to_col + half, high);
  }
};

template <class T>
__global__ void rotate_kernel(Rows<T> x, Rows<float> angles, int rows, unsigned row_threads, int head_dim,
                              int frequencies) {
  Pairs pairs(row_threads, head_dim, frequencies);
  wait_for_inputs();
  if (pairs.row >= rows) return;
  pairs.load_rotated(x, angles);
  pairs.store(x, pairs.row, pairs.col);
}

template <class T>
__global__ void rope_kernel(Rows<T> qkv, Rows<float> angles, Targets<T> to, int rows, int head_dim,
                            int frequencies) {
  Pairs pairs((to.q_cols + 2 * to.kv_cols) / 8, head_dim, frequencies);
  const int k_col = pairs.col - to.q_cols;
  const int v_col = k_col - to.kv_cols;
  pairs.turns = pairs.turns && v_col < 0;
  const int target = to.kv_rows != nullptr && pairs.row < rows ? to.kv_rows[pairs.row] : pairs.row;
  wait_for_inputs();
  if (pairs.row >= rows) return;
  pairs.load_rotated(qkv, angles);
  if (k_col < 0) return pairs.store(to.q, pairs.row, pairs.col);
  if (target >= 0) pairs.store(v_col < 0 ? to.k : to.v, target, v_col < 0 ? k_col : v_col);
}

}  // namespace

void CudaDevice::rotary_angles(Indices positions, Tensor frequencies, Tensor angles) {
  launch(queue(), "rotary_angles", angles_kernel, threads_for(std::int64_t{angles.rows} * frequencies.cols),
         positions.data(), static_cast<const float*>(frequencies.data), angles, angles.rows,
         frequencies.cols);
}

void CudaDevice::rotate(Tensor x, int head_dim, Tensor angles) {
  with_type(x.type, [&]<class T>(T) {
    launch(queue(), "rotate", rotate_kernel<T>, threads_for(std::int64_t{x.rows} * (x.cols / 8)), x, angles,
           x.rows, x.cols / 8, head_dim, angles.cols / 2);
  });
}

void CudaDevice::rotate_and_store(Tensor qkv, Tensor angles, const QkvTargets& to) {
  with_type(qkv.type, [&]<class T>(T) {
    launch(queue(), "rope", rope_kernel<T>, threads_for(std::int64_t{qkv.rows} * (qkv.cols / 8)), qkv, angles,
           {to.q, to.k, to.v, to.kv_rows.data(), to.q.cols, to.k.cols}, qkv.rows, to.head_dim,
           angles.cols / 2);
  });
}

}  // namespace ratoon::cuda
