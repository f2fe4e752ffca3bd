// The delta rule, a chunk at a time, on tensor cores. Everything is transposed: a warp keeps 16 columns of a
// state as the rows of its accumulators, so each product's result is the next one's left operand, and warps
// share nothing but their inputs.
#include "device/cuda/delta_square.cuh"

namespace ratoon::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kColumns = kThreads / 32 * 16;  // of the state, for a block
constexpr int kBlocksPerHead = kChunkedHead / kColumns;
constexpr int kKeySquares = kChunkedHead / 16;

template <class T>
using State = Square<T>[kKeySquares];

// Inputs have two stages, so that one chunk's arrive while the last one's are used. What delta_solve made is
// not needed until halfway through a chunk, so it has one, and the whole fits in the 99 KiB of the smallest
// GPUs.
struct Shared {
  struct Stage {
    std::uint16_t queries[kChunk][kChunkedHead], keys[kChunk][kChunkedHead], values[kChunk][kColumns];
  } stages[2];
  std::uint16_t mixing[kChunk][2 * kChunk];
  Floats<4> fading[kChunk];
};
static_assert(sizeof(Shared) <= 99 << 10);

template <int Cols>
__device__ SharedTile<Cols> tile_of(const std::uint16_t (&rows)[kChunk][Cols]) {
  return {shared_address(rows)};
}

// Of one 8x8 part of a fragment.
__device__ std::uint32_t transposed(std::uint32_t part) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(part) : "r"(part));
  return part;
}

template <class T>
__device__ float2 unpack_pair(std::uint32_t pair) {
  if constexpr (std::is_same_v<T, __half>) {
    return {__half2float(__ushort_as_half(pair & 0xffff)), __half2float(__ushort_as_half(pair >> 16))};
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
  }
}

// A short chunk is padded to one square of rows or two, and any other to four.
__device__ int padded_height(int count) { return count <= 16 ? 16 : count <= 32 ? 32 : kChunk; }

template <class T>
struct Walker {
  const DeltaView<T>& view;
  Shared& shared;
  int head;
  int first_column;  // of the block, within the head

  // The warp's first column among those of all heads.
  __device__ int column() const { return head * kChunkedHead + first_column + threadIdx.x / 32 * 16; }

  __device__ void fetch_inputs(Chunk chunk, const Shared::Stage& stage) const {
    const int height = padded_height(chunk.count);
    copy_chunk<kThreads>(tile_of(stage.keys), view.convolved, chunk, view.key_col(head), height);
    copy_chunk<kThreads>(tile_of(stage.queries), view.convolved, chunk, view.query_col(head), height);
    copy_chunk<kThreads>(tile_of(stage.values), view.convolved, chunk, view.value_col(head) + first_column,
                         height);
  }

  __device__ void fetch_solution(Chunk chunk) const {
    chunk.first += head * view.spec.max_rows;
    copy_chunk<kThreads>(tile_of(shared.mixing), view.mixing, chunk, 0, padded_height(chunk.count));
    const int row = threadIdx.x;
    if (row >= kChunk) return;
    copy_async(shared_address(&shared.fading[row]), view.fading.at(chunk.first + min(row, chunk.count - 1)),
               row < chunk.count);
  }

  __device__ int state_col(int square, int pair) const {
    return (column() + Square<T>::row(pair)) * kChunkedHead + 16 * square + Square<T>::col(pair);
  }

  __device__ void load(int number, State<T>& state) const {
#pragma unroll
    for (int square = 0; square < kKeySquares; ++square) {
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const Floats<2> values = view.matrices.template load<2>(number - 1, state_col(square, pair));
        state[square].at(pair, 0) = values.values[0];
        state[square].at(pair, 1) = values.values[1];
      }
    }
  }

  __device__ void store(State<T>& state, int number) const {
#pragma unroll
    for (int square = 0; square < kKeySquares; ++square) {
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const Floats<2> values{state[square].at(pair, 0), state[square].at(pair, 1)};
        view.matrices.store(number - 1, state_col(square, pair), values);
      }
    }
  }

  // Multiplies what belongs to each row of the chunk by the decay up to that row (0), or after it (1).
  __device__ void fade(Square<T>& sums, int square, int which) const {
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
#pragma unroll
      for (int i = 0; i < 2; ++i)
        sums.at(pair, i) *= shared.fading[16 * square + Square<T>::col(pair) + i].values[which];
    }
  }

  // The values less `predicted`.
  __device__ Fragment surprise(const Shared::Stage& stage, int square, Square<T>& predicted) const {
    const Fragment values =
        Fragment::load_transposed(square_at(tile_of(stage.values), square, threadIdx.x / 32));
    Fragment rest;
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      // Each part was transposed where it lay, so the two off the diagonal change places.
      const float2 value = unpack_pair<T>(values.parts[pair % 2 * 2 + pair / 2]);
      rest.parts[pair] = pack_pair<T>(value.x - predicted.at(pair, 0), value.y - predicted.at(pair, 1));
    }
    return rest;
  }

  __device__ void write(Chunk chunk, int square, const Fragment& outputs) const {
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const std::uint32_t neighbours = transposed(outputs.parts[pair]);
      const int mirror = pair % 2 * 2 + pair / 2;
      const int row = 16 * square + Square<T>::row(mirror);
      if (row >= chunk.count) continue;
      *reinterpret_cast<std::uint32_t*>(view.out.at(chunk.first + row, column() + Square<T>::col(mirror))) =
          neighbours;
    }
  }

  template <int Squares>
  __device__ void advance(Chunk chunk, const Shared::Stage& stage, bool state_wanted, State<T>& state) const {
    const auto keys = tile_of(stage.keys);
    const auto mixing = tile_of(shared.mixing);
    Square<T> predicted[Squares], outputs[Squares];
#pragma unroll
    for (int step = 0; step < kKeySquares; ++step) {
      const Fragment left = state[step].rounded();
#pragma unroll
      for (int i = 0; i < Squares; ++i) {
        predicted[i].add_times_transposed(left, square_at(keys, i, step));
        outputs[i].add_times_transposed(left, square_at(tile_of(stage.queries), i, step));
      }
    }
    wait_for_copy_groups<1>();
    __syncthreads();

    // Both halves of `mixing` are lower triangles, and their other squares hold nothing of use.
    Square<T> changes[Squares];
#pragma unroll
    for (int j = 0; j < Squares; ++j) {
      fade(predicted[j], j, 0);
      fade(outputs[j], j, 0);
      const Fragment left = surprise(stage, j, predicted[j]);
#pragma unroll
      for (int i = j; i < Squares; ++i) changes[i].add_times_transposed(left, square_at(mixing, i, j));
    }
#pragma unroll
    for (int j = 0; j < Squares; ++j) {
      const Fragment left = changes[j].rounded();
#pragma unroll
      for (int i = j; i < Squares; ++i)
        outputs[i].add_times_transposed(left, square_at(mixing, i, kChunk / 16 + j));
    }
#pragma unroll
    for (int i = 0; i < Squares; ++i) write(chunk, i, outputs[i].rounded());
    if (!state_wanted) return;

    const float decay = shared.fading[chunk.count - 1].values[0];
#pragma unroll
    for (Square<T>& square : state) {
#pragma unroll
      for (int i = 0; i < 8; ++i) square.at(i / 2, i % 2) *= decay;
    }
#pragma unroll
    for (int j = 0; j < Squares; ++j) {
      fade(changes[j], j, 1);
      const Fragment left = changes[j].rounded();
#pragma unroll
      for (int step = 0; step < kKeySquares; ++step) state[step].add_times(left, square_at(keys, j, step));
    }
  }

  // `stage` is the one that no warp is reading, before and after.
  __device__ void walk(RecurrentSpan span, int& stage) const {
    const int end = span.first + span.count;
    const auto chunk_at = [&](int row) { return Chunk{row, min(end - row, kChunk)}; };
    if (span.count > 0) fetch_inputs(chunk_at(span.first), shared.stages[stage]);
    State<T> state;
    if (span.from != 0) load(span.from, state);
    for (int row = span.first; row < end; row += kChunk) {
      const Chunk chunk = chunk_at(row);
      const bool more = row + kChunk < end;
      const Shared::Stage& inputs = shared.stages[stage];
      stage ^= 1;
      wait_for_copies();
      __syncthreads();
      fetch_solution(chunk);
      end_copy_group();
      if (more) fetch_inputs(chunk_at(row + kChunk), shared.stages[stage]);
      end_copy_group();

      const bool state_wanted = more || span.to != 0;
      switch (padded_height(chunk.count)) {
        case 16: advance<1>(chunk, inputs, state_wanted, state); break;
        case 32: advance<2>(chunk, inputs, state_wanted, state); break;
        default: advance<kChunk / 16>(chunk, inputs, state_wanted, state);
      }
    }
    if (span.to != 0) store(state, span.to);
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, 2) delta_chunks(DeltaView<T> view, DeltaPhase phase, int teams) {
  extern __shared__ __align__(128) std::byte memory[];
  wait_for_inputs();
  const DeltaWork work(view.work);
  // A team has more threads than the history needs.
  if (phase != DeltaPhase::leaves) view.store_history(work, thread_item());
  const int team_blocks = view.spec.value_heads * kBlocksPerHead;
  const int team = blockIdx.x / team_blocks;
  const int member = blockIdx.x % team_blocks;
  const Walker<T> walker{view, *reinterpret_cast<Shared*>(memory), member / kBlocksPerHead,
                         member % kBlocksPerHead * kColumns};
  int stage = 0;
  for (int i = work.first_span(phase) + team; i < work.end_span(phase); i += teams)
    walker.walk(work.spans[i], stage);
}

}  // namespace

void advance_by_chunks(const Queue& queue, const DeltaCall& call, DeltaPhase phase) {
  const int team_blocks = call.spec.value_heads * kBlocksPerHead;
  const int teams = count_teams(call, phase, team_blocks, 8);
  const LaunchShape shape{static_cast<unsigned>(teams * team_blocks), kThreads, sizeof(Shared)};
  with_type(call.mixed.type, [&]<class T>(T) {
    if constexpr (sizeof(T) == 2) launch(queue, "delta_chunks", delta_chunks<T>, shape, call, phase, teams);
  });
}

}  // namespace ratoon::cuda
