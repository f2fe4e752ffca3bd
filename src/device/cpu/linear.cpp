// Products on packed panels, with the bias and SwiGLU applied while a tile is in cache.
#include <algorithm>
#include <cstring>

#include "device/cpu/cpu_device.h"
#include "device/cpu/float_row.h"
#include "device/cpu/panels.h"
#include "device/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/linear.cpp"
#include <hwy/foreach_target.h>

#include "device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ratoon::cpu::HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)

// A tile's inputs and sums stay in the second cache, and one panel's weights in the first.
constexpr int kTileRows = 240;
constexpr int kTileCols = 256;
constexpr int kDepth = 192;

struct Workspace {
  float inputs[kTileRows][kDepth + 16];  // padded so that rows do not share cache sets
  float weights[kDepth][kPanel];
  // A tile of SwiGLU's second half may straddle one more panel.
  float sums[2][kTileRows][kTileCols + kPanel + 16];
};
static_assert(sizeof(Workspace) <= CpuDevice::kWorkspaceBytes);
using Sums = float[kTileRows][kTileCols + kPanel + 16];

template <class Stored>
void widen(const void* from, float* to, int count) {
  const hn::Rebind<Stored, Floats> narrow;
  for (int i = 0; i < count; i += kLanes) {
    store(hn::PromoteTo(kFloats, hn::LoadU(narrow, static_cast<const Stored*>(from) + i)), to + i);
  }
}

void unpack(const Tensor& weights, float* to) {
  if (weights.type == DType::float32) std::memcpy(to, weights.data, weights.bytes());
  if (weights.type == DType::float16) widen<hwy::float16_t>(weights.data, to, weights.rows * kPanel);
  if (weights.type == DType::bfloat16) widen<hwy::bfloat16_t>(weights.data, to, weights.rows * kPanel);
}

// Continues the sums of Rows rows and one panel, or starts them.
template <int Rows>
HWY_NOINLINE void accumulate(const Workspace& work, int row, int depth, bool start, Sums& sums, int col) {
  for (int part = 0; part < kPanel; part += 2 * kLanes) {
    Vector sum[Rows][2];
    RATOON_UNROLL
    for (int r = 0; r < Rows; ++r) {
      sum[r][0] = start ? splat(0) : load(&sums[row + r][col + part]);
      sum[r][1] = start ? splat(0) : load(&sums[row + r][col + part + kLanes]);
    }
    const auto* inputs = &work.inputs[row];
    for (int k = 0; k < depth; ++k) {
      const Vector left = load(&work.weights[k][part]);
      const Vector right = load(&work.weights[k][part + kLanes]);
      RATOON_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const Vector input = splat(inputs[r][k]);
        sum[r][0] = hn::MulAdd(input, left, sum[r][0]);
        sum[r][1] = hn::MulAdd(input, right, sum[r][1]);
      }
    }
    RATOON_UNROLL
    for (int r = 0; r < Rows; ++r) {
      store(sum[r][0], &sums[row + r][col + part]);
      store(sum[r][1], &sums[row + r][col + part + kLanes]);
    }
  }
}

// `next` is fetched meanwhile, a slice with each step, so that memory and arithmetic overlap.
void accumulate_panel(const Workspace& work, int rows, int depth, bool start, Sums& sums, int col,
                      const Tensor& next) {
  constexpr int kStep = kManyRegisters ? 12 : 6;
  const std::size_t slice = round_up<std::size_t>(next.bytes() / std::max(rows / kStep, 1), 64);
  int row = 0;
  for (std::size_t fetched = 0; row + kStep <= rows; row += kStep) {
    for (const std::size_t end = std::min(fetched + slice, next.bytes()); fetched < end; fetched += 64) {
      __builtin_prefetch(static_cast<const char*>(next.data) + fetched, 0, 2);
    }
    accumulate<kStep>(work, row, depth, start, sums, col);
  }
  for (; row + 4 <= rows; row += 4) accumulate<4>(work, row, depth, start, sums, col);
  for (; row < rows; ++row) accumulate<1>(work, row, depth, start, sums, col);
}

// Outputs [first, first + count) for every row of x. The first of them lands in column first % kPanel.
void product(const Tensor& x, const Matrix& w, int first, int count, Workspace& work, Sums& sums) {
  const int first_panel = first / kPanel;
  const int panels = ceil_div(first + count, kPanel) - first_panel;
  const auto block = [&](int panel, int k) {
    if (k >= w.inputs) return Tensor{};
    return panel_of(w, first_panel + panel).slice_rows(k, std::min(kDepth, w.inputs - k));
  };
  for (int k = 0; k < w.inputs; k += kDepth) {
    const int depth = std::min(kDepth, w.inputs - k);
    for (int row = 0; row < x.rows; ++row)
      convert(x.at(row, k), x.type, work.inputs[row], DType::float32, depth);
    for (int panel = 0; panel < panels; ++panel) {
      unpack(block(panel, k), work.weights[0]);
      const Tensor next = panel + 1 < panels ? block(panel + 1, k) : block(0, k + kDepth);
      accumulate_panel(work, x.rows, depth, k == 0, sums, panel * kPanel, next);
    }
  }
  if (!w.bias) return;
  FloatRow bias(w.bias.slice_cols(first, count), 0);
  const float* offsets = bias.data();
  for (int row = 0; row < x.rows; ++row) {
#pragma omp simd
    for (int i = 0; i < count; ++i) sums[row][first % kPanel + i] += offsets[i];
  }
}

// out = sigmoid(x), or silu(x)
void activate_row(const float* x, int count, Gate kind, float* out) {
  const auto activate = [kind](const float* from, float* to) HWY_ATTR {
    const Vector value = load(from);
    const Vector small = exp_of_negative(hn::Neg(hn::Abs(value)));
    const Vector top = kind == Gate::silu ? value : splat(1);
    store(
        hn::Div(hn::IfThenElse(hn::Lt(value, splat(0)), hn::Mul(top, small), top), hn::Add(splat(1), small)),
        to);
  };
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) activate(x + i, out + i);
  float rest[kLanes] = {};
  std::copy(x + i, x + count, rest);
  activate(rest, rest);
  std::copy_n(rest, count - i, out + i);
}

// `out` is the tile, whose first column is output `first`. `up` is SwiGLU's offset to the second half, or 0.
void linear_tile(const Tensor& x, const Matrix& w, int first, int up, const Tensor& out, void* workspace) {
  Workspace& work = *static_cast<Workspace*>(workspace);
  product(x, w, first, out.cols, work, work.sums[0]);
  if (up > 0) product(x, w, up + first, out.cols, work, work.sums[1]);
  for (int row = 0; row < x.rows; ++row) {
    float* values = work.sums[0][row];
    if (up > 0) {
      activate_row(values, out.cols, Gate::silu, values);
      const float* ups = &work.sums[1][row][up % kPanel];
#pragma omp simd
      for (int i = 0; i < out.cols; ++i) values[i] *= ups[i];
    }
    convert(values, DType::float32, out.at(row), out.type, out.cols);
  }
}

}  // namespace ratoon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ratoon::cpu {
namespace {

HWY_EXPORT(linear_tile);
HWY_EXPORT(activate_row);

void tiled_product(CpuDevice& device, int threads, const Tensor& x, const Matrix& w, int up,
                   const Tensor& out) {
  using HWY_NAMESPACE::kTileCols;
  using HWY_NAMESPACE::kTileRows;
  const int row_tiles = ceil_div(x.rows, kTileRows);
  const int rows = round_up(ceil_div(x.rows, row_tiles), 12);
  // Narrower tiles when there would be too few to keep every thread busy.
  const int panels = ceil_div(out.cols, kPanel);
  const int col_tiles =
      std::min(panels, std::max(ceil_div(out.cols, kTileCols), ceil_div(4 * threads, row_tiles)));
  device.for_tasks(ceil_div(x.rows, rows) * col_tiles, [&](int task, void* workspace) {
    const int row = task / col_tiles * rows;
    const int height = std::min(rows, x.rows - row);
    const auto edge = [&](std::int64_t tile) {
      return std::min(out.cols, static_cast<int>(tile * panels / col_tiles) * kPanel);
    };
    const int col = edge(task % col_tiles);
    const Tensor tile = out.slice_rows(row, height).slice_cols(col, edge(task % col_tiles + 1) - col);
    HWY_DYNAMIC_DISPATCH(linear_tile)(x.slice_rows(row, height), w, col, up, tile, workspace);
  });
}

}  // namespace

void CpuDevice::linear(Operand x, const Matrix& w, Tensor out) {
  tiled_product(*this, pool_.size(), x, w, 0, out);
}

void CpuDevice::linear_swiglu(Operand x, const Matrix& w, Tensor /*both*/, Operand out) {
  tiled_product(*this, pool_.size(), x, w, out.cols, out);
}

void CpuDevice::silu(Tensor x, Tensor out) {
  for_rows(x.rows, x.cols, [&](int row) {
    FloatRow result(out, row);
    HWY_DYNAMIC_DISPATCH(activate_row)(FloatRow(x, row).data(), x.cols, Gate::silu, result.data());
    result.store();
  });
}

void CpuDevice::gate(Operand x, Tensor y, Gate kind) {
  for_rows(x.rows, x.cols, [&](int row) {
    std::vector<float> factors(x.cols);
    HWY_DYNAMIC_DISPATCH(activate_row)(FloatRow(y, row).data(), x.cols, kind, factors.data());
    FloatRow gated(x, row);
    std::ranges::transform(factors, std::span(gated.data(), x.cols), gated.data(), std::multiplies());
    gated.store();
  });
}

}  // namespace ratoon::cpu
#endif
