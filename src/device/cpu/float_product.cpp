// Products in float32. Each weight becomes the float that it stands for, scales included, and each output is
// one chain of multiply-adds along its inputs. Few rows take the weights straight from memory and many share
// an unpacked copy, with the same result.
#include <algorithm>
#include <cstring>

#include "device/cpu/products.h"
#include "device/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/float_product.cpp"
#include <hwy/foreach_target.h>

#include "device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ratoon::cpu::HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)

// A reader holds the weights of kInputs inputs from `k` on, for a vector of outputs from `lane` on.
template <class Stored>
struct PlainReader {
  static constexpr int kInputs = 1;
  static constexpr int kInputBytes = kPanel * sizeof(Stored);

  HWY_INLINE PlainReader(const Panel& panel, const WeightFormat& /*format*/, std::int64_t k, int lane) {
    const auto* stored = reinterpret_cast<const Stored*>(panel.weights) + k * kPanel + lane;
    if constexpr (std::is_same_v<Stored, float>) {
      value = load(stored);
    } else {
      value = hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<Stored, Floats>(), stored));
    }
  }
  HWY_INLINE Vector weight(int /*input*/) const { return value; }

  Vector value;
};

// The small float in the top bits of each word.
template <int Exponent, int Mantissa>
HWY_INLINE Vector small_float(Words code) {
  constexpr int kBias = (1 << (Exponent - 1)) - 1;
  constexpr unsigned kMagnitude = ((1U << (Exponent + Mantissa)) - 1) << (23 - Mantissa);
  const Words bits = hn::And(hn::ShiftRight<8 - Exponent>(code), hn::Set(kWords, kMagnitude));
  const Vector normal = hn::BitCast(kFloats, hn::Add(bits, hn::Set(kWords, (127 - kBias) << 23)));
  // This is the lower of the two just where the code is subnormal. Subnormal floats would be slow.
  const Vector subnormal = hn::MulAdd(normal, splat(2), splat(-2.0F / (1 << kBias)));
  return hn::CopySignToAbs(hn::Min(normal, subnormal), hn::BitCast(kFloats, code));
}

template <Encoding Kind>
struct CodeReader {
  static constexpr int kBits = Kind == Encoding::nvfp4 ? 4 : 8;
  static constexpr int kInputs = 32 / kBits;
  static constexpr int kInputBytes = kPanel * kBits / 8;

  HWY_INLINE CodeReader(const Panel& panel, const WeightFormat& format, std::int64_t k, int lane)
      : word(hn::LoadU(kWords,
                       reinterpret_cast<const std::uint32_t*>(panel.weights + k * kInputBytes) + lane)),
        scale(load(panel.scales + (format.block_rows > 0 ? k / kScaleBlock * kPanel : 0) + lane)) {
    if constexpr (Kind == Encoding::nvfp4) {
      const auto codes =
          hn::LoadU(hn::Rebind<std::uint8_t, Floats>(), panel.group_scales + k / kGroup * kPanel + lane);
      scale = hn::Mul(scale, small_float<4, 3>(hn::ShiftLeft<24>(hn::PromoteTo(kWords, codes))));
    }
  }
  HWY_INLINE Vector weight(int input) const {
    const Words code = hn::ShiftLeftSame(word, 32 - kBits * (input + 1));
    if constexpr (Kind == Encoding::int8) {
      const Vector shifted = hn::ConvertTo(kFloats, hn::BitCast(kInts, hn::ShiftRight<24>(code)));
      return hn::Mul(hn::Sub(shifted, splat(kInt8Offset)), scale);
    }
    return hn::Mul(Kind == Encoding::fp8 ? small_float<4, 3>(code) : small_float<2, 1>(code), scale);
  }

  Words word;
  Vector scale;
};

// Rows rows, of which those that the tile lacks repeat its last.
template <class Reader, int Rows>
HWY_NOINLINE void stream(const float* x, std::int64_t stride, const ProductTile& tile) {
  // Enough sums to hide the latency of a multiply-add.
  constexpr int kVectors = Rows == 1 || kManyRegisters ? 4 : 2;
  constexpr int kPanels = ceil_div(kVectors * kLanes, kPanel);
  const WeightFormat format = tile.matrix.format;
  const PanelLayout layout(tile.matrix.inputs, format);
  const float* rows[Rows];
  for (int r = 0; r < Rows; ++r) rows[r] = x + std::min(r, tile.rows - 1) * stride;
  // Where there are two panels, each reads on through its own half of the tile.
  const int share = ceil_div(tile.panels, kPanels);
  for (int col = 0; col < share * kPanel; col += kVectors * kLanes / kPanels) {
    int indices[kPanels];
    Panel panels[kPanels];
    for (int p = 0; p < kPanels; ++p) {
      indices[p] = std::min(col / kPanel + p * share, tile.panels - 1);
      panels[p] = layout.at(tile.matrix, tile.first_panel + indices[p]);
    }
    const int lane = col % kPanel;
    Vector sum[kVectors][Rows];
    RATOON_UNROLL
    for (int i = 0; i < kVectors * Rows; ++i) sum[i / Rows][i % Rows] = splat(0);
    for (std::int64_t k = 0; k < tile.matrix.inputs; k += Reader::kInputs) {
      RATOON_UNROLL
      for (const Panel& panel : panels)
        fetch_ahead<Reader::kInputs * Reader::kInputBytes>(panel.weights + k * Reader::kInputBytes);
      RATOON_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Reader reader(panels[v * kLanes / kPanel], format, k, lane + v * kLanes % kPanel);
        RATOON_UNROLL
        for (int i = 0; i < Reader::kInputs; ++i) {
          const Vector weight = reader.weight(i);
          RATOON_UNROLL
          for (int r = 0; r < Rows; ++r) sum[v][r] = hn::MulAdd(splat(rows[r][k + i]), weight, sum[v][r]);
        }
      }
    }
    RATOON_UNROLL
    for (int i = 0; i < kVectors * Rows; ++i) {
      const int v = i / Rows;
      store(sum[v][i % Rows],
            &tile.sums[i % Rows][indices[v * kLanes / kPanel] * kPanel + lane + v * kLanes % kPanel]);
    }
  }
}

// A tile's inputs and sums stay in the second cache, and one panel's weights in the first.
constexpr int kDepth = 192;

struct Unpacked {
  float inputs[kTileRows][kDepth + 16];  // padded so that rows do not share cache sets
  float weights[kDepth][kPanel];
};
static_assert(sizeof(Unpacked) <= kProductScratchBytes);

template <class Reader>
void unpack(Panel panel, WeightFormat format, int first, int depth, Unpacked& work) {
  for (int k = 0; k < depth; k += Reader::kInputs) {
    for (int lane = 0; lane < kPanel; lane += kLanes) {
      const Reader reader(panel, format, first + k, lane);
      RATOON_UNROLL
      for (int i = 0; i < Reader::kInputs; ++i) store(reader.weight(i), &work.weights[k + i][lane]);
    }
  }
}

// Continues the sums of Rows rows and one panel, or starts them.
template <int Rows>
HWY_NOINLINE void accumulate(const Unpacked& work, int row, int depth, bool start, SumRow* sums, int col) {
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
void accumulate_panel(const Unpacked& work, int rows, int depth, bool start, SumRow* sums, int col,
                      std::span<const std::uint8_t> next) {
  constexpr int kStep = kManyRegisters ? 12 : 6;
  const std::size_t slice = round_up<std::size_t>(next.size() / std::max(rows / kStep, 1), kCacheLine);
  int row = 0;
  for (std::size_t fetched = 0; row + kStep <= rows; row += kStep) {
    for (const std::size_t end = std::min(fetched + slice, next.size()); fetched < end; fetched += kCacheLine)
      __builtin_prefetch(&next[fetched], 0, 2);
    accumulate<kStep>(work, row, depth, start, sums, col);
  }
  for (; row + 4 <= rows; row += 4) accumulate<4>(work, row, depth, start, sums, col);
  for (; row < rows; ++row) accumulate<1>(work, row, depth, start, sums, col);
}

template <class Reader>
void multiply(const float* x, std::int64_t stride, const ProductTile& tile, Unpacked& work) {
  if (tile.rows == 1) return stream<Reader, 1>(x, stride, tile);
  if (tile.rows <= 4) return stream<Reader, 4>(x, stride, tile);
  const Matrix& w = tile.matrix;
  const PanelLayout layout(w.inputs, w.format);
  const auto block = [&](int panel, std::size_t k) -> std::span<const std::uint8_t> {
    if (k >= static_cast<std::size_t>(w.inputs)) return {};
    return {layout.at(w, tile.first_panel + panel).weights + k * Reader::kInputBytes,
            std::min<std::size_t>(kDepth, w.inputs - k) * Reader::kInputBytes};
  };
  for (int k = 0; k < w.inputs; k += kDepth) {
    const int depth = std::min(kDepth, w.inputs - k);
    for (int row = 0; row < tile.rows; ++row) std::copy_n(x + row * stride + k, depth, work.inputs[row]);
    for (int panel = 0; panel < tile.panels; ++panel) {
      unpack<Reader>(layout.at(w, tile.first_panel + panel), w.format, k, depth, work);
      accumulate_panel(work, tile.rows, depth, k == 0, tile.sums, panel * kPanel,
                       panel + 1 < tile.panels ? block(panel + 1, k) : block(0, k + kDepth));
    }
  }
}

void multiply_floats(const float* x, std::int64_t stride, const ProductTile& tile, void* scratch) {
  Unpacked& work = *static_cast<Unpacked*>(scratch);
  switch (tile.matrix.format.encoding) {
    case Encoding::fp8: return multiply<CodeReader<Encoding::fp8>>(x, stride, tile, work);
    case Encoding::int8: return multiply<CodeReader<Encoding::int8>>(x, stride, tile, work);
    case Encoding::nvfp4: return multiply<CodeReader<Encoding::nvfp4>>(x, stride, tile, work);
    case Encoding::plain: break;
  }
  switch (tile.matrix.format.type) {
    case DType::float32: return multiply<PlainReader<float>>(x, stride, tile, work);
    case DType::float16: return multiply<PlainReader<hwy::float16_t>>(x, stride, tile, work);
    case DType::bfloat16: return multiply<PlainReader<hwy::bfloat16_t>>(x, stride, tile, work);
  }
}

}  // namespace ratoon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ratoon::cpu {

HWY_EXPORT(multiply_floats);

void float_product(const float* x, std::int64_t stride, const ProductTile& tile, void* scratch) {
  HWY_DYNAMIC_DISPATCH(multiply_floats)(x, stride, tile, scratch);
}

}  // namespace ratoon::cpu
#endif
