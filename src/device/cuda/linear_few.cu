// Products of up to 16 rows, which run as fast as their weights can be read.
//
// A tile is two units of outputs: neighbours, or a GLU's gates and ups. A block has a team of warps for each
// of three tiles at a time, which find each other's rows of x in cache. A team's warps take turns along the
// inputs, and add their sums in order, so a row's bits depend on no other row. Each warp copies its weights
// into a ring in shared memory. It fills that before it waits for the kernels ahead, so memory stays busy
// while they run.
#include <algorithm>

#include "device/cuda/expand.cuh"
#include "device/cuda/linear.h"

namespace ratoon::cuda {
namespace {

constexpr int kTeams = 3;
constexpr int kWarps = 8;  // of a team

// The compiler would rather work a value out again at each step than keep it, unless it cannot see how.
template <class Value>
__device__ Value held(Value value) {
  return __shfl_sync(kAllLanes, value, threadIdx.x % 32);
}

template <class T>
struct FewRows {
  Rows<T> x;
  int rows;
  MatrixView w;
  unsigned unit_bytes;
  Tensor out;
  Epilogue epilogue;
  bool alongside;
  bool deep;   // its ring
  int rounds;  // the tiles of a team

  __device__ int unit(int tile, int which) const {
    return is_gated(epilogue) ? tile + which * (out.cols / kUnit) : 2 * tile + which;
  }
};

// What a warp takes of a tile at a time. A lane has 8 of every 32 inputs, for one output of each unit.
template <Encoding E>
struct Chunk {
  static constexpr int kInputs = E == Encoding::plain ? 64 : kScaleBlock;
  static constexpr int kUnitBytes = E == Encoding::nvfp4 ? kTileBytes : kUnit * 128;
  static constexpr int kBytes = 2 * kUnitBytes;
  static constexpr int kStageBytes = kTeams * kWarps * kBytes;
  static constexpr bool kInBytes = E == Encoding::fp8 || E == Encoding::int8;

  static constexpr int stages(bool deep) { return ((deep ? 144 : 96) << 10) / kStageBytes; }
  // Where a row's 16 bytes number `piece` lie. Two rows that are read at once are in different banks.
  __device__ static int place(int row, int piece) { return 128 * row + 16 * (piece ^ row % 2 * 4); }
  __device__ static int input_of(int eight, int t) {
    return kInBytes ? eight / 2 * 64 + 16 * t + eight % 2 * 8 : 32 * eight + 8 * t;
  }

  // From a unit's start to what this lane copies of its first chunk, and from there to the next chunk's.
  __device__ static unsigned own_bytes(const MatrixView& w) {
    const unsigned lane = threadIdx.x % 32;
    return E == Encoding::nvfp4 ? 16 * lane : lane / 8 * w.inputs * (kInBytes ? 1 : 2) + lane % 8 * 16;
  }
  static constexpr int kStepBytes = E == Encoding::nvfp4 ? kTileBytes : 128;

  // Of one unit. `left` is how many inputs there are from the chunk's start on.
  __device__ static void fetch(const MatrixView& w, const std::uint8_t* from, int left, std::uint32_t to) {
    const unsigned lane = threadIdx.x % 32;
    if constexpr (E == Encoding::nvfp4) {
      copy_async_if(left > 0, to + 16 * lane, from);
      copy_async_if(left > 0 && 16 * lane < kTileBytes - kTileCodeBytes, to + kTileCodeBytes + 16 * lane,
                    from + kTileCodeBytes);
    } else {
      const bool inside = static_cast<int>(lane % 8) * kInputs / 8 < left;
      copy_async(to + place(lane / 8, lane % 8), from, inside);
      copy_async(to + place(4 + lane / 8, lane % 8), from + w.inputs * (kInBytes ? 4U : 8U), inside);
    }
  }

  Pack<std::uint32_t, 4> words[2];  // in NVFP4 the codes, and then a word of scales

  __device__ explicit Chunk(const char* unit) {
    const unsigned lane = threadIdx.x % 32;
    const auto piece = [&](int at) { return *reinterpret_cast<const Pack<std::uint32_t, 4>*>(unit + at); };
    if constexpr (E == Encoding::nvfp4) {
      words[0] = piece(16 * lane);
      words[1].values[0] = reinterpret_cast<const std::uint32_t*>(unit + kTileCodeBytes)[lane / 2];
    } else {
      words[0] = piece(place(lane / 4, lane % 4));
      words[1] = piece(place(lane / 4, 4 + lane % 4));
    }
  }

  template <class T>
  __device__ std::uint32_t weights(int eight, int pair) const {
    if constexpr (E == Encoding::plain) {
      return words[eight].values[pair];
    } else if constexpr (E == Encoding::nvfp4) {
      const std::uint32_t scales = expand_group_scales<T>(words[1].values[0], eight / 2);
      return expand_fp4<T>(words[0].values[eight], pair, broadcast<T>(scales, eight % 2));
    } else {
      const std::uint32_t word = words[eight / 2].values[eight % 2 * 2 + pair / 2];
      return E == Encoding::fp8 ? expand_fp8<T>(word, pair % 2) : expand_int8<T>(word, pair % 2);
    }
  }
};

// A lane's sums are for its two outputs, and for each of them two rows.
template <class T>
__device__ void store(const FewRows<T>& call, int tile, int first_row, Floats<4> sums) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = first_row + threadIdx.x % 4 * 2 + i % 2;
    const int col = kUnit * call.unit(tile, i / 2) + threadIdx.x % 32 / 4;
    if (row >= call.rows || col >= call.out.cols) continue;
    float result = sums.values[i];
    if (call.epilogue != Epilogue::none) result = times_sigmoid(result, curve_of(call.epilogue, result));
    if (is_gated(call.epilogue)) result *= sums.values[2 + i % 2];
    const std::int64_t at = row * call.out.stride + col;
    if (call.out.type == DType::float32) {
      static_cast<float*>(call.out.data)[at] = result;
    } else {
      static_cast<T*>(call.out.data)[at] = T(result);
    }
  }
}

// `Eights` is how many times 8 rows there may be.
template <class T, Encoding E, int Eights>
__global__ void __launch_bounds__(32 * kWarps * kTeams)
    few_rows_kernel(const __grid_constant__ FewRows<T> call) {
  using Chunk = Chunk<E>;
  extern __shared__ __align__(1024) char ring[];
  const MatrixView& w = call.w;
  const unsigned lane = threadIdx.x % 32;
  const int place = __shfl_sync(kAllLanes, threadIdx.x / 32, 0);
  const int warp = place % kWarps;
  const int chunks = ceil_div(w.inputs, Chunk::kInputs);
  const int tiles = ceil_div(call.out.cols, is_gated(call.epilogue) ? kUnit : 2 * kUnit);
  const int first_tile = blockIdx.x * kTeams * call.rounds + place / kWarps;
  const int end_tile = min(first_tile + kTeams * call.rounds, tiles);
  const int ring_bytes = (call.deep ? Chunk::stages(true) : Chunk::stages(false)) * Chunk::kStageBytes;
  const std::uint32_t own = __shfl_sync(kAllLanes, shared_address(ring) + place * Chunk::kBytes, 0);
  const auto own_at = [&](int byte) { return static_cast<char*>(__cvta_shared_to_generic(own + byte)); };

  const int steps = ceil_div(chunks, kWarps);
  constexpr int kStepInputs = kWarps * Chunk::kInputs;

  // Where the ring is being filled from.
  int tile_ahead = first_tile - kTeams;
  int steps_ahead = 0;
  int left_ahead;
  const std::uint8_t* from[2];
  const auto fetch = [&](int stage) {
    if (steps_ahead-- == 0) {
      tile_ahead += kTeams;
      steps_ahead = steps - 1;
      left_ahead = tile_ahead < end_tile ? w.inputs - warp * Chunk::kInputs : 0;
#pragma unroll
      for (int i = 0; i < 2; ++i)
        from[i] = w.codes + std::size_t{call.unit_bytes} * static_cast<unsigned>(call.unit(tile_ahead, i)) +
                  (warp * Chunk::kStepBytes + Chunk::own_bytes(w));
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      Chunk::fetch(w, from[i], left_ahead, own + stage + i * Chunk::kUnitBytes);
      from[i] += kWarps * Chunk::kStepBytes;
    }
    left_ahead -= kStepInputs;
    end_copy_group();
  };
#pragma unroll 1
  for (int stage = 0; stage < ring_bytes; stage += Chunk::kStageBytes) fetch(stage);

  // Rows past the last repeat it. Past the last input x keeps what it had, and meets zeros.
  const int first_col = warp * Chunk::kInputs + Chunk::input_of(0, lane % 4);
  const int cols = held(w.inputs - first_col);
  int x_rows[Eights];
#pragma unroll
  for (int j = 0; j < Eights; ++j)
    x_rows[j] = held(
        min(8 * j + static_cast<int>(lane) / 4, call.rows - 1) * static_cast<int>(call.x.stride) + first_col);
  uint4 x[Chunk::kInputs / 32][Eights] = {};
  const auto load_x = [&](int i, int step) {
    const int col = step * kStepInputs;
#pragma unroll
    for (int j = 0; j < Eights; ++j) {
      if (Chunk::input_of(i, 0) < cols - col)
        x[i][j] = *reinterpret_cast<const uint4*>(call.x.data + (x_rows[j] + col) + Chunk::input_of(i, 0));
    }
  };

  for (int round = 0, stage = 0; round < call.rounds; ++round) {
    const int tile = first_tile + kTeams * round;
    const bool blocks = E == Encoding::fp8 && w.format.block_rows > 0;
    const float* block_scales[2];
    float scales[2] = {1, 1};
    T biases[2] = {};
#pragma unroll
    for (int i = 0; i < 2 && (blocks || warp < Eights); ++i) {
      const int output = min(kUnit * call.unit(tile, i) + static_cast<int>(lane) / 4, w.outputs - 1);
      if (blocks) block_scales[i] = w.scale_at(output);
      if (E != Encoding::plain && !blocks) scales[i] = w.scales[output];
      if (w.bias) biases[i] = static_cast<const T*>(w.bias)[output];
    }
    if (round == 0) {
      // A product that is to run alongside this one must not start before x is ready. It then only has to
      // forget what its cache held.
      call.alongside ? __threadfence() : wait_for_last();
      let_next_start();
#pragma unroll
      for (int i = 0; i < Chunk::kInputs / 32; ++i) load_x(i, 0);
    }

    const int busy_steps = __shfl_sync(kAllLanes, tile < tiles ? ceil_div(chunks - warp, kWarps) : 0, 0);
    float sums[Eights][4] = {};
    for (int step = 0;; ++step) {
      const int chunk = step * kWarps + warp;
      const int next = step + 1 == steps ? 0 : step + 1;
      call.deep ? wait_for_copy_groups<Chunk::stages(true) - 1>()
                : wait_for_copy_groups<Chunk::stages(false) - 1>();
      __syncwarp();
      if (step < busy_steps) {
        const Chunk upper(own_at(stage)), lower(own_at(stage) + Chunk::kUnitBytes);
        const float factors[2] = {blocks ? block_scales[0][chunk] : 1, blocks ? block_scales[1][chunk] : 1};
        float more[Eights][4] = {};
#pragma unroll
        for (int i = 0; i < Chunk::kInputs / 16; ++i) {
          const auto pair = [&](const Chunk& unit, int which) {
            return unit.template weights<T>(i / 2, i % 2 * 2 + which);
          };
          const Fragment weights{pair(upper, 0), pair(lower, 0), pair(upper, 1), pair(lower, 1)};
#pragma unroll
          for (int j = 0; j < Eights; ++j) {
            const uint4& eight = x[i / 2][j];
            multiply_add<T>(E == Encoding::fp8 ? more[j] : sums[j], weights, i % 2 == 0 ? eight.x : eight.z,
                            i % 2 == 0 ? eight.y : eight.w);
          }
          if (i % 2 == 1) load_x(i / 2, next);
        }
#pragma unroll
        for (int i = 0; i < 4 * Eights && E == Encoding::fp8; ++i)
          sums[i / 4][i % 4] = fmaf(more[i / 4][i % 4], factors[i % 4 / 2], sums[i / 4][i % 4]);
      } else {
#pragma unroll
        for (int i = 0; i < Chunk::kInputs / 32; ++i) load_x(i, next);
      }
      __syncwarp();
      if (next == 0) break;
      fetch(stage);
      stage = stage + Chunk::kStageBytes == ring_bytes ? 0 : stage + Chunk::kStageBytes;
    }

    // A team meets in the stage that it has just emptied, and a warp finishes each 8 rows.
#pragma unroll
    for (int j = 0; j < Eights; ++j)
      reinterpret_cast<float4*>(own_at(stage))[32 * j + lane] = {sums[j][0], sums[j][1], sums[j][2],
                                                                 sums[j][3]};
    __syncthreads();
    Floats<4> totals{};
#pragma unroll
    for (int other = 0; other < kWarps && warp < Eights; ++other) {
      const Floats<4> part = reinterpret_cast<const Floats<4>*>(
          own_at(stage + (other - warp) * Chunk::kBytes))[32 * warp + lane];
#pragma unroll
      for (int i = 0; i < 4; ++i) totals.values[i] += part.values[i];
    }
    __syncthreads();
    fetch(stage);
    stage = stage + Chunk::kStageBytes == ring_bytes ? 0 : stage + Chunk::kStageBytes;
    if (warp >= Eights || tile >= tiles) continue;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      totals.values[i] = fmaf(totals.values[i] * (E == Encoding::nvfp4 ? kFp4Shortfall : 1), scales[i / 2],
                              float(biases[i / 2]));
    store(call, tile, 8 * warp, totals);
  }
  if (call.alongside) wait_for_last();
}

template <class T, Encoding E>
void launch_for(const Queue& queue, const ProductCall& call, int multiprocessors, std::size_t shared_bytes) {
  const bool deep = shared_bytes >= Chunk<E>::stages(true) * Chunk<E>::kStageBytes;
  const int groups = ceil_div(call.out.cols, kTeams * (call.gated() ? kUnit : 2 * kUnit));
  const int rounds = ceil_div(groups, multiprocessors);
  const LaunchShape shape{static_cast<unsigned>(ceil_div(groups, rounds)), 32 * kWarps * kTeams,
                          std::size_t{Chunk<E>::kStageBytes} * Chunk<E>::stages(deep)};
  launch(queue, call.name(), call.x.rows <= 8 ? few_rows_kernel<T, E, 1> : few_rows_kernel<T, E, 2>, shape,
         {call.x, call.x.rows, call.w, static_cast<unsigned>(call.w.unit_bytes()), call.out, call.epilogue,
          call.alongside, deep, rounds});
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
