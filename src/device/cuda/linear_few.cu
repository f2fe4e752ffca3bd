// Products of up to 16 rows, which run as fast as their weights can be read.
//
// Each multiprocessor has an equal share of the outputs, and takes it six units at a time. Its warps take
// turns along the inputs, and add their sums in order, so a row's bits depend on no other row. A lane copies
// the weights that it will itself multiply into a ring in shared memory, which needs no barrier. It fills the
// ring before it waits for the kernels ahead, so memory stays busy while they run.
#include <algorithm>

#include "device/cuda/expand.cuh"
#include "device/cuda/linear.h"

namespace ratoon::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kSlots = 6;  // the units of a group
constexpr int kMostStages = 6;

// A warp takes a chunk of a unit at a time. A lane has 8 of every 32 inputs of one output.
template <Encoding E>
struct Chunk {
  static constexpr int kInputs = E == Encoding::plain ? 64 : kScaleBlock;
  static constexpr int kEights = kInputs / 32;
  static constexpr int kBytes = E == Encoding::nvfp4 ? 640 : 1024;  // in the ring
  static constexpr int kStageBytes = kWarps * kSlots * kBytes;
  static constexpr bool kInBytes = E == Encoding::fp8 || E == Encoding::int8;

  __device__ static int input_of(int eight) {
    const int t = threadIdx.x % 4;
    return kInBytes ? eight / 2 * 64 + 16 * t + eight % 2 * 8 : 32 * eight + 8 * t;
  }

  __device__ static void fetch(const MatrixView& w, int unit, int chunk, std::uint32_t slot) {
    const int lane = threadIdx.x % 32;
    if constexpr (E == Encoding::nvfp4) {
      const std::uint8_t* tile = w.codes + (std::size_t{1} * unit * w.blocks() + chunk) * kTileBytes;
      copy_async(slot + 16 * lane, tile + 16 * lane, true);
      copy_word_async(slot + kTileCodeBytes + 4 * lane, tile + kTileCodeBytes + lane / 2 * 4);
    } else {
      const int row_bytes = w.inputs * (kInBytes ? 1 : 2);
      const std::uint8_t* row = w.codes + std::size_t{1} * (kUnit * unit + lane / 4) * row_bytes;
#pragma unroll
      for (int piece = 0; piece < 2; ++piece) {
        const int offset = 128 * chunk + 64 * piece + lane % 4 * 16;
        copy_async(slot + 512 * piece + 16 * lane, row + min(offset, row_bytes - 16), offset < row_bytes);
      }
    }
  }

  std::uint32_t words[8];

  __device__ explicit Chunk(const char* slot) {
    const int lane = threadIdx.x % 32;
    reinterpret_cast<uint4&>(words[0]) = reinterpret_cast<const uint4*>(slot)[lane];
    if constexpr (E == Encoding::nvfp4) {
      words[4] = reinterpret_cast<const std::uint32_t*>(slot + kTileCodeBytes)[lane];
    } else {
      reinterpret_cast<uint4&>(words[4]) = reinterpret_cast<const uint4*>(slot)[32 + lane];
    }
  }

  template <class T>
  __device__ std::uint32_t weights(int eight, int pair) const {
    if constexpr (E == Encoding::plain) return words[4 * eight + pair];
    if constexpr (E == Encoding::fp8) return expand_fp8<T>(words[2 * eight + pair / 2], pair % 2);
    if constexpr (E == Encoding::int8) return expand_int8<T>(words[2 * eight + pair / 2], pair % 2);
    return expand_fp4<T>(words[eight], pair,
                         broadcast<T>(expand_group_scales<T>(words[4], eight / 2), eight % 2));
  }
};

template <class T>
struct FewRows {
  Rows<T> x;
  int rows;
  MatrixView w;
  Tensor out;
  bool swiglu;
  int stages;
};

// Some of a block's units. With SwiGLU each has two slots, its gates and then its ups.
struct Group {
  int first, end;
  int shift;  // 1 with SwiGLU
  int up;     // units from a gate to its up

  __device__ int slots() const { return min((end - first) << shift, kSlots); }
  __device__ int unit(int slot) const { return first + (slot >> shift) + (slot & shift) * up; }
  __device__ void advance() { first += kSlots >> shift; }
};

// A lane's rows of a chunk of x: number lane / 4, and the one 8 further on.
template <class T, Encoding E>
struct Inputs {
  uint4 eights[Chunk<E>::kEights][2];

  __device__ Inputs(const FewRows<T>& call, int chunk) {
#pragma unroll
    for (int i = 0; i < 2 * Chunk<E>::kEights; ++i) {
      const int row = threadIdx.x % 32 / 4 + i % 2 * 8;
      const int col = chunk * Chunk<E>::kInputs + Chunk<E>::input_of(i / 2);
      eights[i / 2][i % 2] = {};
      if (row < call.rows && col < call.w.inputs)
        eights[i / 2][i % 2] = *reinterpret_cast<const uint4*>(call.x.at(row, col));
    }
  }

  // Two sums take turns, so that a product need not wait for the last.
  __device__ __forceinline__ void multiply(const Chunk<E>& chunk, float (&even)[4], float (&odd)[4]) const {
#pragma unroll
    for (int i = 0; i < Chunk<E>::kEights; ++i) {
      const auto& [top, bottom] = eights[i];
      multiply_add<T>(even, {top.x, bottom.x, top.y, bottom.y}, chunk.template weights<T>(i, 0),
                      chunk.template weights<T>(i, 1));
      multiply_add<T>(odd, {top.z, bottom.z, top.w, bottom.w}, chunk.template weights<T>(i, 2),
                      chunk.template weights<T>(i, 3));
    }
  }
};

// What follows the sums of a lane's two outputs of a unit.
template <class T, Encoding E>
struct Columns {
  float scales[2] = {1, 1};
  T biases[2] = {};

  __device__ Columns(const MatrixView& w, int unit) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int output = min(kUnit * unit + threadIdx.x % 4 * 2 + i, w.outputs - 1);
      if (E != Encoding::plain && w.format.block_rows == 0) scales[i] = w.scales[output];
      if (w.bias) biases[i] = static_cast<const T*>(w.bias)[output];
    }
  }

  __device__ Floats<4> total(const char* stage, int slot) const {
    Floats<4> sums{};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const Floats<4> more = reinterpret_cast<const Floats<4>*>(
          stage + (warp * kSlots + slot) * Chunk<E>::kBytes)[threadIdx.x % 32];
#pragma unroll
      for (int i = 0; i < 4; ++i) sums.values[i] += more.values[i];
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sums.values[i] = fmaf(sums.values[i] * (E == Encoding::nvfp4 ? kFp4Shortfall : 1), scales[i % 2],
                            float(biases[i % 2]));
    return sums;
  }
};

template <class T>
__device__ void store(const FewRows<T>& call, int unit, const Floats<4>& results) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = threadIdx.x % 32 / 4 + i / 2 * 8;
    const int col = kUnit * unit + threadIdx.x % 4 * 2 + i % 2;
    if (row >= call.rows || col >= call.out.cols) continue;
    const std::int64_t at = row * call.out.stride + col;
    if (call.out.type == DType::float32) {
      static_cast<float*>(call.out.data)[at] = results.values[i];
    } else {
      static_cast<T*>(call.out.data)[at] = T(results.values[i]);
    }
  }
}

// Until at most `groups` of this thread's groups of copies are under way.
template <int Most = kMostStages - 1>
__device__ void wait_until_pending(int groups) {
  if constexpr (Most > 0) {
    if (groups < Most) return wait_until_pending<Most - 1>(groups);
  }
  wait_for_copy_groups<Most>();
}

// The bound leaves registers for the small kernels that run beside it.
template <class T, Encoding E>
__global__ void __launch_bounds__(48 * kWarps) few_rows_kernel(const __grid_constant__ FewRows<T> call) {
  extern __shared__ __align__(1024) char ring[];
  const MatrixView& w = call.w;
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / 32, 0);
  const int chunks = ceil_div(w.inputs, Chunk<E>::kInputs);
  const int units = ceil_div(call.out.cols, kUnit);
  const auto edge = [&](unsigned block) { return static_cast<int>(block * units / gridDim.x); };
  const auto slot_at = [&](int stage, int slot) {
    return ring + stage * Chunk<E>::kStageBytes + (warp * kSlots + slot) * Chunk<E>::kBytes;
  };
  Group group{edge(blockIdx.x), edge(blockIdx.x + 1), call.swiglu ? 1 : 0, units};

  Group ahead = group;
  int chunk_ahead = warp;
  const auto fetch = [&](int stage) {
    const int slots = chunk_ahead < chunks ? ahead.slots() : 0;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (slot < slots)
        Chunk<E>::fetch(w, ahead.unit(slot), chunk_ahead, shared_address(slot_at(stage, slot)));
    }
    end_copy_group();
    chunk_ahead += kWarps;
    if (chunk_ahead - warp < chunks) return;
    chunk_ahead = warp;
    ahead.advance();
  };
  for (int stage = 0; stage < call.stages; ++stage) fetch(stage);
  wait_for_inputs();

  Inputs<T, E> next(call, warp);
  for (int stage = 0; group.first < group.end; group.advance()) {
    // Each warp finishes one unit.
    const int own = warp << group.shift;
    const Columns<T, E> columns(w, group.unit(own)), ups(w, group.unit(own + group.shift));
    float sums[kSlots][4] = {};
    const float* block_scales[kSlots];
#pragma unroll
    for (int slot = 0; slot < kSlots && E == Encoding::fp8; ++slot)
      block_scales[slot] = w.scale_at(kUnit * group.unit(slot));

    for (int chunk = warp; chunk - warp < chunks; chunk += kWarps) {
      const bool last = chunk - warp + kWarps >= chunks;
      const int slots = chunk < chunks ? group.slots() : 0;
      const Inputs<T, E> x = next;
      next = Inputs<T, E>(call, last ? warp : chunk + kWarps);
      float scales[kSlots];
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot)
        scales[slot] =
            E == Encoding::fp8 && w.format.block_rows > 0 && slot < slots ? block_scales[slot][chunk] : 1;
      wait_until_pending(call.stages - 1);
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        if (slot >= slots) break;
        float even[4] = {}, odd[4] = {};
        x.multiply(Chunk<E>(slot_at(stage, slot)), E == Encoding::fp8 ? even : sums[slot], odd);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          sums[slot][i] = E == Encoding::fp8 ? fmaf(even[i] + odd[i], scales[slot], sums[slot][i])
                                             : sums[slot][i] + odd[i];
      }

      if (last) {
        // The warps meet in the stage that they have just emptied.
#pragma unroll
        for (int slot = 0; slot < kSlots; ++slot)
          reinterpret_cast<float4*>(slot_at(stage, slot))[threadIdx.x % 32] = {sums[slot][0], sums[slot][1],
                                                                               sums[slot][2], sums[slot][3]};
        __syncthreads();
        if (own < group.slots()) {
          const char* all = ring + stage * Chunk<E>::kStageBytes;
          Floats<4> results = columns.total(all, own);
          if (call.swiglu) {
            const Floats<4> up = ups.total(all, own + 1);
#pragma unroll
            for (int i = 0; i < 4; ++i) results.values[i] = silu(results.values[i]) * up.values[i];
          }
          store(call, group.unit(own), results);
        }
        __syncthreads();
      }
      fetch(stage);
      stage = stage + 1 == call.stages ? 0 : stage + 1;
    }
  }
}

template <class T, Encoding E>
void launch_for(const Queue& queue, const ProductCall& call, int multiprocessors, std::size_t shared_bytes) {
  const int stages = std::min<int>(shared_bytes / Chunk<E>::kStageBytes, kMostStages);
  const unsigned blocks = std::min(multiprocessors, ceil_div(call.out.cols, kUnit));
  launch(queue, call.name(), few_rows_kernel<T, E>,
         {blocks, 32 * kWarps, std::size_t{1} * stages * Chunk<E>::kStageBytes},
         {call.x, call.x.rows, call.w, call.out, call.swiglu, stages});
}

}  // namespace

void multiply_few_rows(const Queue& queue, const ProductCall& call, int multiprocessors,
                       std::size_t shared_bytes) {
  with_half_type(call.x.type, [&]<class T>(T) {
    constexpr decltype(&launch_for<T, Encoding::plain>) kByEncoding[] = {
        launch_for<T, Encoding::plain>, launch_for<T, Encoding::fp8>, launch_for<T, Encoding::int8>,
        launch_for<T, Encoding::nvfp4>};
    kByEncoding[static_cast<int>(call.w.format.encoding)](queue, call, multiprocessors, shared_bytes);
  });
}

}  // namespace ratoon::cuda
