// The part of the chunked delta rule that needs no state, for all chunks and heads at once. With F[i][j] the
// decay from row j to row i, a chunk's changes to the state are (I + A)^-1 diag(beta) times what the state
// fails to predict, where A is diag(beta) K K^T * F below the diagonal. Q K^T * F takes those changes to the
// outputs.
#include <algorithm>

#include "device/cuda/delta_square.cuh"

namespace ratoon::cuda {
namespace {

constexpr int kThreads = kChunk;  // one for each row, and later for each column
using HeadTile = SharedTile<kChunkedHead>;

struct Shared {
  std::byte queries[kChunk * HeadTile::kRowBytes];
  std::byte keys[kChunk * HeadTile::kRowBytes];
  Floats<4> overlap[kChunk][kChunk / 4 + 2];  // A; the padding keeps a warp's stores in different banks
  float log_decay[kChunk];
  float log_decay_so_far[kChunk];
  float beta[kChunk];
};

__device__ HeadTile tile_of(const std::byte* memory) {
  return {static_cast<std::uint32_t>(__cvta_generic_to_shared(memory))};
}

// `mixing_row` is that of the chunk's first row, here and below.
template <class T>
__device__ void sum_decays(const DeltaView<T>& view, Shared& shared, Chunk chunk, int head, int mixing_row) {
  const int row = threadIdx.x;
  Floats<2> gates{};
  if (row < chunk.count) gates = view.gates.template load<2>(chunk.first + row, 2 * head);
  shared.log_decay[row] = gates.values[0];
  shared.beta[row] = gates.values[1];
  __syncthreads();
  // In order, so that the difference of two sums has only the rounding of the rows between them.
  float so_far = 0;
  float total = 0;
  for (int i = 0; i < chunk.count; ++i) {
    total += shared.log_decay[i];
    if (i <= row) so_far = total;
  }
  shared.log_decay_so_far[row] = so_far;
  if (row < chunk.count)
    view.fading.store(mixing_row + row, 0, Floats<4>{exp2f(so_far), exp2f(total - so_far)});
}

// One square of A, which goes to shared memory, and the same one of Q K^T * F.
template <class T>
__device__ void compare_rows(const DeltaView<T>& view, Shared& shared, int count, int down, int across,
                             int mixing_row) {
  const HeadTile queries = tile_of(shared.queries);
  const HeadTile keys = tile_of(shared.keys);
  Square<T> overlap, scores;
#pragma unroll
  for (int step = 0; step < kChunkedHead / 16; ++step) {
    overlap.add_times_transposed(Fragment::load(square_at(keys, down, step)), square_at(keys, across, step));
    scores.add_times_transposed(Fragment::load(square_at(queries, down, step)),
                                square_at(keys, across, step));
  }
#pragma unroll
  for (int pair = 0; pair < 4; ++pair) {
    const int row = 16 * down + Square<T>::row(pair);
    const int col = 16 * across + Square<T>::col(pair);
    Floats<2> score;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float exponent = shared.log_decay_so_far[row] - shared.log_decay_so_far[col + i];
      const float decay = fast_exp2(col + i <= row ? exponent : -INFINITY);
      score.values[i] = scores.at(pair, i) * decay;
      shared.overlap[row][col / 4].values[col % 4 + i] =
          col + i < row ? shared.beta[row] * overlap.at(pair, i) * decay : 0;
    }
    if (row < count) view.mixing.store(mixing_row + row, kChunk + col, score);
  }
}

// Forward substitution. Each thread has a column in registers, and all read the same element of A at once.
template <class T>
__device__ void invert(const DeltaView<T>& view, const Shared& shared, int count, int mixing_row) {
  const int col = threadIdx.x;
  const float beta = shared.beta[col];
  T* out = view.mixing.at(mixing_row, col);
  float column[kChunk];
#pragma unroll
  for (int row = 0; row < kChunk; ++row) {
    if (row % 8 == 0 && row >= count) return;
    float sums[2] = {row == col ? beta : 0, 0};
#pragma unroll
    for (int first = 0; first < row; first += 4) {
      const Floats<4> overlap = shared.overlap[row][first / 4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + i < row) sums[i % 2] = fmaf(-overlap.values[i], column[first + i], sums[i % 2]);
      }
    }
    column[row] = sums[0] + sums[1];
    if (row < count) out[row * 2 * kChunk] = T(column[row]);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads) delta_solve(DeltaView<T> view) {
  extern __shared__ __align__(128) std::byte memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  wait_for_inputs();
  const DeltaWork work(view.work);
  const int heads = view.spec.value_heads;
  for (int item = blockIdx.x; item < work.count.chunks * heads; item += gridDim.x) {
    const Chunk chunk = work.chunks[item / heads];
    const int head = item % heads;
    const int mixing_row = head * view.spec.max_rows + chunk.first;
    const int squares = ceil_div(chunk.count, 16);
    copy_chunk<kThreads>(tile_of(shared.queries), view.convolved, chunk, view.query_col(head), 16 * squares);
    copy_chunk<kThreads>(tile_of(shared.keys), view.convolved, chunk, view.key_col(head), 16 * squares);
    sum_decays(view, shared, chunk, head, mixing_row);
    wait_for_copies();
    __syncthreads();

    // The two warps take turns at the squares of the lower triangle.
    int turn = 0;
    for (int down = 0; down < squares; ++down) {
      for (int across = 0; across <= down; ++across) {
        if (turn++ % 2 == threadIdx.x / 32) compare_rows(view, shared, chunk.count, down, across, mixing_row);
      }
    }
    __syncthreads();
    invert(view, shared, chunk.count, mixing_row);
    __syncthreads();
  }
}

}  // namespace

void solve_chunks(const Queue& queue, const DeltaCall& call) {
  const int blocks = std::min(call.mixed.rows * call.spec.value_heads, 4 * call.multiprocessors);
  const LaunchShape shape{static_cast<unsigned>(blocks), kThreads, sizeof(Shared)};
  with_type(call.mixed.type, [&]<class T>(T) {
    if constexpr (sizeof(T) == 2) launch(queue, "delta_solve", delta_solve<T>, shape, call);
  });
}

}  // namespace ratoon::cuda
