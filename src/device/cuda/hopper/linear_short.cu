// Products of up to 64 rows with a small matrix, which take little longer than a kernel's start.
//
// The weights are the tensor cores' left operand, so a tile is 64 outputs of all the rows, and FP8 is
// unpacked in registers. The blocks of a cluster divide a tile's inputs, and then add up each other's sums in
// order, so a row's bits depend on no other row. A block takes under half of the shared memory, so that the
// next product can fetch its weights meanwhile.
#include <algorithm>

#include "device/cuda/expand.cuh"
#include "device/cuda/hopper/bulk_copy.cuh"
#include "device/cuda/hopper/linear.h"
#include "device/cuda/hopper/wgmma.cuh"

namespace ratoon::cuda::hopper {
namespace {

constexpr int kMostRingBytes = 112 << 10;
constexpr int kHalf = kShortOutputs / 2;  // a tile's halves are neighbours, or a GLU's gates and ups
constexpr int kMostSplits = 6;            // larger clusters wait longer for a place
constexpr int kSumBytes = (kShortOutputs + 4) * sizeof(float);  // of a row, padded across the banks

struct Short {
  CUtensorMap x_map, w_map;
  MatrixView w;
  Tensor out;
  Epilogue epilogue;
  int steps, splits, stages;
};

// A block's tile, and its share of the steps.
struct Share {
  int split, begin, count;
  int2 outputs;  // where its halves begin

  __device__ explicit Share(const Short& call) : split(blockIdx.x % call.splits) {
    const int col = blockIdx.x / call.splits * (is_gated(call.epilogue) ? kHalf : kShortOutputs);
    outputs = {col, col + (is_gated(call.epilogue) ? call.out.cols : kHalf)};
    begin = split * call.steps / call.splits;
    count = (split + 1) * call.steps / call.splits - begin;
  }
};

// A place in the ring. A stage is a step of the weights, and then the one or two steps of x that meet it.
template <bool kFp8, int Height>
struct Ring {
  static constexpr int kParts = kFp8 ? 2 : 1;
  static constexpr int kWarps = 4 * kParts;  // that multiply: four for each part
  static constexpr int kThreads = 32 * (kWarps + 1);
  static constexpr int kStageBytes = (kShortOutputs + kParts * Height) * kStepBytes;
  static constexpr int kBarrierBytes = 1024;  // come first, since the sums overwrite the stages

  std::uint32_t base;
  int stages;
  int stage = 0;
  int lap = 0;  // its parity

  __device__ Barrier full() const { return {base + 16 * stage}; }
  __device__ Barrier empty() const { return {full().address + 8}; }
  __device__ std::uint32_t sums() const { return base + kBarrierBytes; }
  __device__ std::uint32_t w() const { return sums() + stage * kStageBytes; }
  __device__ std::uint32_t x(int part) const { return w() + (kShortOutputs + part * Height) * kStepBytes; }
  __device__ void advance() {
    lap ^= stage + 1 == stages ? 1 : 0;
    stage = stage + 1 == stages ? 0 : stage + 1;
  }
};

// Rows of a stage past x's last keep what they held, and reach only sums that are never stored.
template <class Ring>
__device__ void supply(const Short& call, const Share& share, Ring ring) {
  const auto byte_of = [&](int i) { return (share.begin + i) * kStepBytes; };
  const auto fetch_weights = [&](int i, const Ring& to) {
    to.full().arrive_expecting((kShortOutputs + Ring::kParts * call.out.rows) * kStepBytes);
    copy_box_once(to.w(), call.w_map, share.outputs.x, byte_of(i), to.full());
    copy_box_once(to.w() + kHalf * kStepBytes, call.w_map, share.outputs.y, byte_of(i), to.full());
  };
  const int early = min(ring.stages, share.count);
  for (int i = 0; i < early; ++i) fetch_weights(i, {ring.base, ring.stages, i});
  wait_for_inputs();
  for (int i = 0; i < share.count; ++i, ring.advance()) {
    if (i >= early) {
      ring.empty().wait(ring.lap ^ 1);
      fetch_weights(i, ring);
    }
#pragma unroll
    for (int part = 0; part < Ring::kParts; ++part)
      copy_box(ring.x(part), call.x_map, 0, Ring::kParts * byte_of(i) + part * kStepBytes, ring.full());
  }
}

// The lane's share of a stage's nth 16 inputs, from its upper row on.
template <class T>
__device__ __forceinline__ Fragment unpack(std::uint32_t row, int n) {
  const unsigned lane = threadIdx.x % 32;
  const std::uint32_t first = row + 16 * (n ^ lane / 4) + lane % 4 * 2;
  Fragment fragment;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const void* pair = __cvta_shared_to_generic(first + i % 2 * 8 * kStepBytes + i / 2 * 8);
    fragment.parts[i] = expand_fp8<T>(*static_cast<const std::uint16_t*>(pair), 0);
  }
  return fragment;
}

// As __syncthreads, for warps that meet from different places in the code.
__device__ inline void join_block() { asm volatile("barrier.sync 0;" ::: "memory"); }

// Leaves the block's sums in shared memory, row by row, with their scales and biases.
template <class T, bool kFp8, int Height>
__device__ void consume(const Short& call, const Share& share, Ring<kFp8, Height> ring) {
  const int lane = threadIdx.x % 32;
  const int part = kFp8 ? __shfl_sync(kAllLanes, threadIdx.x / 128, 0) : 0;
  const int own = threadIdx.x / 32 % 4 * 16 + lane / 4;  // and the output 8 further on
  const bool adds_bias = call.w.bias && share.split == 0 && part == 0;
  float scales[2], biases[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int output =
        min((own < kHalf ? share.outputs.x : share.outputs.y) + own % kHalf + 8 * i, call.w.outputs - 1);
    scales[i] = kFp8 ? call.w.scales[output] : 1;
    biases[i] = adds_bias ? float(static_cast<const T*>(call.w.bias)[output]) : 0;
  }
  wait_for_inputs();

  float sums[Height / 2] = {};
  pin<Height / 2>(sums);
  Barrier last{};
  for (int i = 0; i < share.count; ++i, ring.advance()) {
    const Descriptor x(ring.x(part), 1024);
    ring.full().wait(ring.lap);
    Fragment weights[4];
#pragma unroll
    for (int n = 0; n < 4 && kFp8; ++n) weights[n] = unpack<T>(ring.w() + own * kStepBytes, 4 * part + n);
    begin_products();
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      if constexpr (kFp8) {
        multiply_registers<T, Height, true>(sums, weights[n], x.after(32 * n));
      } else {
        multiply_shared<T, Height>(sums, Descriptor(ring.w(), 1024).after(32 * n), x.after(32 * n));
      }
    }
    end_product_group();
    // Weights in registers must stay there until their products end.
    wait_for_product_groups<kFp8 ? 0 : 1>();
    if (lane == 0 && (kFp8 || i > 0)) (kFp8 ? ring.empty() : last).arrive();
    last = ring.empty();
  }
  wait_for_product_groups<0>();
  pin<Height / 2>(sums);

  char* rows = static_cast<char*>(__cvta_shared_to_generic(ring.sums())) + lane % 4 * 2 * kSumBytes;
#pragma unroll
  for (int turn = 0; turn < ring.kParts; ++turn) {
    join_block();
    if (turn != part) continue;
#pragma unroll
    for (int i = 0; i < Height / 2; ++i) {
      float& sum = reinterpret_cast<float*>(rows + (i / 4 * 8 + i % 2) * kSumBytes)[own + i / 2 % 2 * 8];
      sum = fmaf(sums[i], scales[i / 2 % 2], turn == 0 ? biases[i / 2 % 2] : sum);
    }
  }
}

// The cluster's threads take four results each.
template <class T>
__device__ void finish(const Short& call, const Share& share, std::uint32_t sums) {
  const auto total_at = [&](std::uint32_t address) {
    if (call.splits == 1) return *static_cast<const Floats<4>*>(__cvta_shared_to_generic(address));
    Floats<4> parts[kMostSplits] = {};
#pragma unroll
    for (int block = 0; block < kMostSplits; ++block) {
      if (block < call.splits) parts[block] = load_from_block(block, address);
    }
#pragma unroll
    for (int i = 4; i < 4 * kMostSplits; ++i) parts[0].values[i % 4] += parts[i / 4].values[i % 4];
    return parts[0];
  };
  const bool gated = is_gated(call.epilogue);
  const int per_row = (gated ? kHalf : kShortOutputs) / 4;
  const int col = threadIdx.x % per_row * 4;
  if (share.outputs.x + col >= call.out.cols) return;
  for (int row = threadIdx.x / per_row * call.splits + share.split; row < call.out.rows;
       row += blockDim.x / per_row * call.splits) {
    const std::uint32_t address = sums + row * kSumBytes + col * sizeof(float);
    Floats<4> results = total_at(address);
    if (call.epilogue != Epilogue::none) {
      const Floats<4> ups = gated ? total_at(address + kHalf * sizeof(float)) : Floats<4>{1, 1, 1, 1};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& result = results.values[i];
        result = times_sigmoid(result, curve_of(call.epilogue, result)) * ups.values[i];
      }
    }
    call.out.type == DType::float32 ? Rows<float>(call.out).store(row, share.outputs.x + col, results)
                                    : Rows<T>(call.out).store(row, share.outputs.x + col, results);
  }
}

// A bound above its threads keeps it to few registers, so that it can wait beside other kernels.
template <class T, bool kFp8, int Height>
__global__ void __launch_bounds__(768, 1) short_kernel(const __grid_constant__ Short call) {
  extern __shared__ __align__(1024) char memory[];
  const Ring<kFp8, Height> ring{shared_address(memory), call.stages};
  const Share share(call);
  const bool supplies = threadIdx.x == 32 * ring.kWarps;
  if (supplies) {
    prefetch_map(call.w_map);
    prefetch_map(call.x_map);
    for (auto place = ring; place.lap == 0; place.advance()) {
      place.full().start(1);
      place.empty().start(ring.kWarps);
    }
    publish_barriers();
  }
  __syncthreads();
  if (__shfl_sync(kAllLanes, threadIdx.x / 32, 0) < ring.kWarps) {
    consume<T>(call, share, ring);
  } else {
    if (supplies) supply(call, share, ring);
    __syncwarp();
    for (int turn = 0; turn < ring.kParts; ++turn) join_block();
  }
  __syncthreads();
  if (call.splits > 1) share_in_cluster();
  finish<T>(call, share, ring.sums());
  // The others may still be reading this block's sums.
  if (call.splits > 1) join_cluster();
}

template <class T, bool kFp8, int Height = 16>
void launch_for(const Queue& queue, const ProductCall& call, int multiprocessors) {
  const Operand& x = call.x;
  if constexpr (Height < kShortRows) {
    if (x.rows > Height) return launch_for<T, kFp8, Height + 16>(queue, call, multiprocessors);
  }
  using Ring = Ring<kFp8, Height>;
  const int tiles = ceil_div(call.out.cols, call.gated() ? kHalf : kShortOutputs);
  const int steps = steps_of(call);
  const int splits = std::clamp(multiprocessors / tiles, 1, std::min(kMostSplits, steps));
  // Two stages have room for the sums.
  const int stages = std::clamp(ceil_div(steps, splits), 2, kMostRingBytes / Ring::kStageBytes);
  const MatrixView& w = call.w;
  launch(queue, call.name(), short_kernel<T, kFp8, Height>,
         {1U * tiles * splits, Ring::kThreads,
          std::size_t{1} * Ring::kBarrierBytes + stages * Ring::kStageBytes, 1U * splits},
         {map_of(x.data, x.rows, x.row_bytes(), x.stride * size_of(x.type), x.rows),
          map_of(w.codes, w.outputs, w.row_bytes(), w.row_bytes(), kHalf), w, call.out, call.epilogue, steps,
          splits, stages});
}

}  // namespace

void multiply_short(const Queue& queue, const ProductCall& call, int multiprocessors) {
  with_half_type(call.x.type, [&]<class T>(T) {
    (call.w.format.is_plain() ? launch_for<T, false> : launch_for<T, true>)(queue, call, multiprocessors);
  });
}

}  // namespace ratoon::cuda::hopper
