// A block stays on its multiprocessor and takes tile after tile. One thread keeps a ring of stages full,
// starting with weights while the kernels before it still run. Two groups of four warps each multiply 64
// rows.
#include <algorithm>
#include <utility>

#include "device/cuda/hopper/bulk_copy.cuh"
#include "device/cuda/hopper/linear.h"
#include "device/cuda/hopper/linear_sums.cuh"
#include "device/cuda/hopper/wgmma.cuh"

namespace ratoon::cuda::hopper {
namespace {

constexpr int kWarps = 8;  // that multiply
constexpr int kThreads = 32 * (kWarps + 1);

template <class T>
struct Tiled {
  CUtensorMap x_map, w_map;
  OperandView<T> x;
  OperandView<T> out;  // or the Partials, if the inputs are split
  MatrixView w;
  Tiling tiling;
  int row_groups, col_tiles, steps;
  Epilogue epilogue;
  bool unpacked;
};

// One tile, over some of its inputs.
struct Item {
  int row, col, split, begin, end;
  int2 outputs;  // where its halves begin

  // Tiles that run at once form a square, so that they find each other's operands in cache.
  template <class T>
  __device__ Item(const Tiled<T>& call, unsigned index) {
    const Tiling& tiling = call.tiling;
    split = index % tiling.splits;
    index /= tiling.splits;
    const unsigned band = 16 / tiling.cluster;
    const unsigned top = index / (band * call.col_tiles) * band;
    const unsigned height = min(band, call.row_groups - top);
    index -= top * call.col_tiles;
    row = ((top + index % height) * tiling.cluster + blockIdx.x % tiling.cluster) * kTileRows;
    // Rows outside a tensor come slowly, so the last tile moves up, and writes some results a second time.
    row = max(min(row, call.x.rows - kTileRows), 0);
    col = index / height * (is_gated(call.epilogue) ? 1 : 2) * tiling.half;
    outputs = {col, col + (is_gated(call.epilogue) ? call.out.cols : tiling.half)};
    begin = split * call.steps / tiling.splits;
    end = (split + 1) * call.steps / tiling.splits;
  }
};

template <class T, class F>
__device__ __forceinline__ void for_each_item(const Tiled<T>& call, F f) {
  const int items = call.row_groups * call.col_tiles * call.tiling.splits;
  for (int i = blockIdx.x / call.tiling.cluster; i < items; i += gridDim.x / call.tiling.cluster)
    f(Item(call, i));
}

// A place in the ring. A stage is a step of x and then of both halves of the weights.
template <int Half>
struct Ring {
  static constexpr int kStageBytes = (kTileRows + 2 * Half) * kStepBytes;
  static constexpr int kStages = (200 << 10) / kStageBytes;
  static constexpr int kColumnTurns = ceil_div(2 * Half, 32 * kWarps);
  static constexpr int kColumnBytes = kColumnTurns * 32 * kWarps * sizeof(ColumnTerms);
  static constexpr int kBytes = kStages * (kStageBytes + 16) + 2 * kColumnBytes;

  std::uint32_t base;
  int stage = 0;
  int lap = 0;  // its parity

  __device__ std::uint32_t x() const { return base + stage * kStageBytes; }
  __device__ std::uint32_t w(int half) const { return x() + (kTileRows + half * Half) * kStepBytes; }
  __device__ Barrier full() const { return {base + kStages * kStageBytes + 16 * stage}; }
  __device__ Barrier empty() const { return {full().address + 8}; }
  // Tiles take turns with two lists.
  __device__ std::uint32_t columns(int parity) const {
    return base + kStages * (kStageBytes + 16) + parity * kColumnBytes;
  }
  __device__ void advance() {
    lap ^= stage + 1 == kStages ? 1 : 0;
    stage = stage + 1 == kStages ? 0 : stage + 1;
  }
};

template <class T, int Half>
__device__ void supply(const Tiled<T>& call, Ring<Half> ring) {
  const auto fetch_weights = [&](const Item& item, int step, const Ring<Half>& to) {
    to.full().arrive_expecting(Ring<Half>::kStageBytes);
    if (call.tiling.cluster == 1) {
      copy_box(to.w(0), call.w_map, item.outputs.x, step * kStepBytes, to.full());
      copy_box(to.w(1), call.w_map, item.outputs.y, step * kStepBytes, to.full());
    } else {
      const int own = blockIdx.x % 2;
      copy_box_to_pair(to.w(own), call.w_map, own == 0 ? item.outputs.x : item.outputs.y, step * kStepBytes,
                       to.full());
    }
  };
  const Item first(call, blockIdx.x / call.tiling.cluster);
  int early = call.unpacked ? 0 : min(Ring<Half>::kStages, first.end - first.begin);
  for (int i = 0; i < early; ++i) fetch_weights(first, first.begin + i, {ring.base, i});
  wait_for_inputs();
  for_each_item(call, [&](const Item& item) {
    for (int step = item.begin; step < item.end; ++step, ring.advance()) {
      ring.empty().wait(ring.lap ^ 1);
      if (early-- <= 0) fetch_weights(item, step, ring);
      copy_box(ring.x(), call.x_map, item.row, step * kStepBytes, ring.full());
    }
  });
}

// Where every step's weights have scales of their own, a second set of sums would not fit in the registers.
// So the one set is kept in the units of the present step. These take each half from those to the next
// step's, or to 1.
template <class T>
__device__ float2 ratios_after(const Tiled<T>& call, const Item& item, int step) {
  const auto scale = [&](int output, int at) {
    return at < item.end
               ? fmaxf(call.w.scales[min(output, call.w.outputs - 1) / kScaleBlock * call.steps + at], 1e-20F)
               : 1;
  };
  const auto ratio = [&](int output) { return __fdividef(scale(output, step), scale(output, step + 1)); };
  return {ratio(item.outputs.x), ratio(item.outputs.y)};
}

template <class In, int Half>
__device__ __forceinline__ void multiply_step(float* sums, const Ring<Half>& ring) {
  const Descriptor x(ring.x() + threadIdx.x / 128 * 64 * kStepBytes, 1024);
  const Descriptor w(ring.w(0), 1024);
  constexpr int kWidth = 2 * Half > kWidestInstruction ? Half : 2 * Half;
  pin<Half>(sums);
  begin_products();
#pragma unroll
  for (int byte = 0; byte < kStepBytes; byte += 32) {
#pragma unroll
    for (int first = 0; first < 2 * Half; first += kWidth)
      multiply_shared<In, kWidth>(sums + first / 2, x.after(byte), w.after(first * kStepBytes + byte));
  }
  end_product_group();
}

template <class T, bool kFp8, int Half>
__device__ __forceinline__ void finish(const Tiled<T>& call, const Item& item, Sums<T, Half>& sums) {
  const OperandView<T>& out = call.out;
  // Constants, so that no element chooses its curve.
  if (call.epilogue == Epilogue::swiglu) {
    sums.template activate<kFp8>(Epilogue::swiglu, 0);
  } else if (call.epilogue != Epilogue::none) {
    sums.template activate<kFp8>(Epilogue::gelu, 0);
    if (call.epilogue == Epilogue::gelu) sums.template activate<kFp8>(Epilogue::gelu, 1);
  }
  if (is_gated(call.epilogue)) {
    sums.gate();
    sums.template store<Half / 8>(out, item.col);
  } else if (!kFp8 && call.tiling.splits > 1) {
    sums.store_floats(reinterpret_cast<float*>(out.values.data) + item.split * out.rows * out.cols, out.rows,
                      out.cols, item.col);
  } else {
    OperandView<T> part = out;
    part.values.data += item.split * out.rows * out.cols;
    sums.template store<Half / 4>(part, item.col);
  }
}

template <class T, bool kFp8, int Half>
__device__ void consume(const Tiled<T>& call, Ring<Half> ring) {
  const int lane = threadIdx.x % 32;
  const auto release = [&](Barrier empty) {
    if (lane < call.tiling.cluster) empty.arrive_at(lane);
  };

  int parity = 0;
  for_each_item(call, [&](const Item& item) {
    // The columns' terms are fetched now, so that they need not come from memory when the tile ends.
    const MatrixView& w = call.w;
    constexpr int kTurns = Ring<Half>::kColumnTurns;
    float scales[kTurns];
    T biases[kTurns];
#pragma unroll
    for (int i = 0; i < kTurns; ++i) {
      const int col = threadIdx.x + 32 * kWarps * i;
      const int output = min((col < Half ? item.outputs.x : item.outputs.y) + col % Half, w.outputs - 1);
      scales[i] = kFp8 && w.format.block_rows == 0 ? w.scales[output] : 1;
      biases[i] = w.bias && item.split == 0 ? static_cast<const T*>(w.bias)[output] : T(0.0F);
    }
    wait_for_inputs();

    Sums<T, Half> sums{item.row + static_cast<int>(threadIdx.x) / 32 * 16 + lane / 4};
    const float row_scales[2] = {kFp8 ? call.x.scales()[min(sums.row, call.x.rows - 1)] : 1,
                                 kFp8 ? call.x.scales()[min(sums.row + 8, call.x.rows - 1)] : 1};
    if (kFp8 && kScaleBlock % Half == 0 && call.w.format.block_rows > 0) {
      float2 ratios;  // each lane has a step's
      for (int step = item.begin; step < item.end; ++step, ring.advance()) {
        const int turn = (step - item.begin) % 32;
        if (turn == 0) ratios = ratios_after(call, item, step + lane);
        const float halves[2] = {__shfl_sync(kAllLanes, ratios.x, turn),
                                 __shfl_sync(kAllLanes, ratios.y, turn)};
        ring.full().wait(ring.lap);
        multiply_step<Fp8>(sums.values, ring);
        wait_for_product_groups<0>();
        pin<Half>(sums.values);
        release(ring.empty());
#pragma unroll
        for (int i = 0; i < Half; ++i) sums.values[i] *= halves[i / (Half / 2)];
      }
    } else {
      Barrier last{};
      for (int step = item.begin; step < item.end; ++step, ring.advance()) {
        ring.full().wait(ring.lap);
        multiply_step<std::conditional_t<kFp8, Fp8, T>>(sums.values, ring);
        wait_for_product_groups<1>();
        if (step > item.begin) release(last);
        last = ring.empty();
      }
      wait_for_product_groups<0>();
      pin<Half>(sums.values);
      release(last);
    }
    if (kFp8 || w.bias) {
      auto* columns = static_cast<ColumnTerms*>(__cvta_shared_to_generic(ring.columns(parity ^= 1)));
#pragma unroll
      for (int i = 0; i < kTurns; ++i) columns[threadIdx.x + 32 * kWarps * i] = {scales[i], float(biases[i])};
      asm volatile("bar.sync 1, %0;" ::"n"(32 * kWarps) : "memory");
      sums.adjust(row_scales, columns);
      pin<Half>(sums.values);
    }
    finish<T, kFp8>(call, item, sums);
  });
}

template <class T, bool kFp8, int Half>
__device__ void run_block(const Tiled<T>& call) {
  extern __shared__ __align__(1024) char memory[];
  const Ring<Half> ring{shared_address(memory)};
  if (threadIdx.x == 32 * kWarps) {
    prefetch_map(call.w_map);
    prefetch_map(call.x_map);
    for (Ring<Half> place = ring; place.lap == 0; place.advance()) {
      place.full().start(1);

      place.empty().start(kWarps * call.tiling.cluster);
    }
    publish_barriers();
  }
  __syncthreads();
  join_cluster();
  if (__shfl_sync(kAllLanes, threadIdx.x / 32, 0) < kWarps) {
    consume<T, kFp8>(call, ring);
  } else if (threadIdx.x == 32 * kWarps) {
    supply(call, ring);
  }
  __syncwarp();
  // The other block may still signal to this one.
  join_cluster();
}

// A bound above its threads keeps a narrow tile to few registers, so that it can wait beside other kernels.
template <class T, bool kFp8, int Half>
__global__ void __launch_bounds__(Half == 32   ? 1024
                                  : Half == 48 ? 768
                                  : Half <= 72 ? 512
                                               : kThreads,
                                  1) tiled_kernel(const __grid_constant__ Tiled<T> call) {
  run_block<T, kFp8, Half>(call);
}

template <class T, int Half>
void launch_for(const Queue& queue, const ProductCall& call, const Tiled<T>& tiled) {
  if (tiled.tiling.half != Half) return;
  const LaunchShape shape{static_cast<unsigned>(tiled.tiling.blocks), kThreads, Ring<Half>::kBytes,
                          static_cast<unsigned>(tiled.tiling.cluster)};
  launch(queue, call.name(),
         call.w.format.is_plain() ? tiled_kernel<T, false, Half> : tiled_kernel<T, true, Half>, shape, tiled);
}

}  // namespace

void multiply(const Queue& queue, const ProductCall& call, const Tiling& tiling, void* partials) {
  const MatrixView& w = call.w;
  const Operand& x = call.x;
  const CUtensorMap x_map = w.format.is_plain()
                                ? map_of(x.data, x.rows, x.row_bytes(), x.stride * size_of(x.type), kTileRows)
                                : map_of(x.codes, x.rows, x.cols, x.cols, kTileRows);
  const CUtensorMap w_map = map_of(w.codes, w.outputs, w.row_bytes(), w.row_bytes(), tiling.half);
  with_half_type(x.type, [&]<class T>(T) {
    const Tiled<T> tiled{
        x_map,
        w_map,
        x,
        Operand(tiling.splits > 1 ? Tensor{partials, x.type, call.out.rows, call.out.cols} : call.out),
        w,
        tiling,
        tiling.row_groups(call),
        ceil_div(call.out.cols, tiling.cols(call)),
        steps_of(call),
        call.epilogue,
        call.unpacked};
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      (launch_for<T, kHalves[I]>(queue, call, tiled), ...);
    }(std::make_index_sequence<kHalves.size()>());
  });
}

}  // namespace ratoon::cuda::hopper
