// The 16x16 pieces that the chunked DeltaNet kernels multiply.
#pragma once

#include "device/cuda/delta.cuh"
#include "device/cuda/mma.cuh"

namespace ratoon::cuda {

// This lane's address for loading a square of a tile, counted in squares. The fragment's parts are its top
// left, bottom left, top right and bottom right.
template <int Cols>
__device__ std::uint32_t square_at(SharedTile<Cols> tile, int down, int across) {
  const int lane = threadIdx.x % 32;
  return tile.from(16 * down).at(lane % 16, 2 * across + lane / 16);
}

// Float32 sums across a warp. A lane holds four pairs of neighbours, in the order of a fragment's parts.
template <class T>
struct Square {
  float halves[2][4] = {};  // left and right

  __device__ static int row(int pair) { return threadIdx.x % 32 / 4 + pair % 2 * 8; }
  __device__ static int col(int pair) { return threadIdx.x % 4 * 2 + pair / 2 * 8; }
  __device__ float& at(int pair, int i) { return halves[pair / 2][pair % 2 * 2 + i]; }

  // += a b^T, with b the square at that address.
  __device__ void add_times_transposed(const Fragment& a, std::uint32_t address) {
    const Fragment b = Fragment::load(address);
    multiply_add<T>(halves[0], a, b.parts[0], b.parts[2]);
    multiply_add<T>(halves[1], a, b.parts[1], b.parts[3]);
  }

  // += a b
  __device__ void add_times(const Fragment& a, std::uint32_t address) {
    const Fragment b = Fragment::load_transposed(address);
    multiply_add<T>(halves[0], a, b.parts[0], b.parts[1]);
    multiply_add<T>(halves[1], a, b.parts[2], b.parts[3]);
  }

  // As a left operand.
  __device__ Fragment rounded() {
    Fragment f;
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) f.parts[pair] = pack_pair<T>(at(pair, 0), at(pair, 1));
    return f;
  }
};

// Starts copying a chunk's rows from column `col`, then zeros until the tile has `height` rows.
template <int Threads, int Cols, class T>
__device__ void copy_chunk(SharedTile<Cols> tile, const Rows<T>& from, Chunk chunk, int col, int height) {
  constexpr int kPieces = SharedTile<Cols>::kChunks;
  constexpr int kStep = Threads / kPieces;
  const int piece = threadIdx.x % kPieces;
  const int top = threadIdx.x / kPieces;
  const T* start = from.at(chunk.first, col + piece * 8);
  const int stride = static_cast<int>(from.stride);
#pragma unroll
  for (int i = 0; i < kChunk / kStep; ++i) {
    const int row = top + i * kStep;
    const bool valid = row < chunk.count;
    if (row < height) copy_async(tile.at(row, piece), start + (valid ? row * stride : 0), valid);
  }
}

}  // namespace ratoon::cuda
