// Products in float32. Each weight becomes, in a register, the float that it stands for, scales included, and
// each output is one chain of multiply-adds along its inputs.
#include <algorithm>

#include "device/cpu/products.h"
#include "device/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/float_product.cpp"
#include <hwy/foreach_target.h>

#include "device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ratoon::cpu::HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)

constexpr int kHalf = kPanel / 2;

// A reader holds the weights of kInputs inputs from `k` on, for a vector of outputs from `lane` on in each
// half of a panel.
template <DType Type>
struct PlainReader {
  static constexpr int kInputs = 1;
  static constexpr int kInputBytes = kPanel * size_of(Type);

  HWY_INLINE PlainReader(const Panel& panel, bool /*block_scales*/, std::int64_t k, int lane) {
    const std::uint8_t* stored = panel.weights + k * kInputBytes;
    if constexpr (Type == DType::bfloat16) {
      const Words pairs = hn::LoadU(kWords, reinterpret_cast<const std::uint32_t*>(stored) + lane);
      values[0] = hn::BitCast(kFloats, hn::ShiftLeft<16>(pairs));
      values[1] = hn::BitCast(kFloats, hn::And(pairs, hn::Set(kWords, 0xffff0000)));
    } else if constexpr (Type == DType::float16) {
      const hn::Rebind<hwy::float16_t, Floats> halves;
      const auto* first = reinterpret_cast<const hwy::float16_t*>(stored) + lane;
      values[0] = hn::PromoteTo(kFloats, hn::LoadU(halves, first));
      values[1] = hn::PromoteTo(kFloats, hn::LoadU(halves, first + kHalf));
    } else {
      values[0] = load(reinterpret_cast<const float*>(stored) + lane);
      values[1] = load(reinterpret_cast<const float*>(stored) + lane + kHalf);
    }
  }
  HWY_INLINE Vector weight(int half, int /*input*/) const { return values[half]; }

  Vector values[2];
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

  HWY_INLINE CodeReader(const Panel& panel, bool block_scales, std::int64_t k, int lane) {
    const auto* stored = reinterpret_cast<const std::uint32_t*>(panel.weights + k * kInputBytes);
    RATOON_UNROLL
    for (int half = 0; half < 2; ++half, lane += kHalf) {
      words[half] = hn::LoadU(kWords, stored + lane);
      scales[half] = load(panel.scales + (block_scales ? k / kScaleBlock * kPanel : 0) + lane);
      if constexpr (Kind == Encoding::nvfp4) {
        const auto codes =
            hn::LoadU(hn::Rebind<std::uint8_t, Floats>(), panel.group_scales + k / kGroup * kPanel + lane);
        scales[half] =
            hn::Mul(scales[half], small_float<4, 3>(hn::ShiftLeft<24>(hn::PromoteTo(kWords, codes))));
      }
    }
  }
  HWY_INLINE Vector weight(int half, int input) const {
    const Words code = hn::ShiftLeftSame(words[half], 32 - kBits * (input + 1));
    if constexpr (Kind == Encoding::int8) {
      const Vector shifted = hn::ConvertTo(kFloats, hn::BitCast(kInts, hn::ShiftRight<24>(code)));
      return hn::Mul(hn::Sub(shifted, splat(kInt8Offset)), scales[half]);
    }
    return hn::Mul(Kind == Encoding::fp8 ? small_float<4, 3>(code) : small_float<2, 1>(code), scales[half]);
  }

  Words words[2];
  Vector scales[2];
};

// Some rows by one panel, over the inputs from `begin` to `end`.
struct Step {
  const float* x;
  std::int64_t stride;
  int rows;
  Panel panel;
  bool block_scales;
  int begin, end;
  Sums sums;          // are continued unless `begin` is 0
  const float* soon;  // inputs to fetch meanwhile, as many as one row has
};

// Rows that the step lacks repeat its last.
template <class Reader, int Rows>
HWY_NOINLINE void accumulate(const Step& step) {
  // A lone row takes more outputs at once, to hide the latency of a multiply-add.
  constexpr int kParts = Rows == 1 ? std::min(kHalf / kLanes, 2) : 1;
  const float* x[Rows];
  RATOON_UNROLL
  for (int r = 0; r < Rows; ++r) x[r] = step.x + std::min(r, step.rows - 1) * step.stride;
  for (int lane = 0; lane < kHalf; lane += kParts * kLanes) {
    const auto place = [&](int i) {
      return step.sums.row(std::min(i % Rows, step.rows - 1)) + i / Rows % 2 * kHalf + lane +
             i / Rows / 2 * kLanes;
    };
    Vector sum[kParts * 2 * Rows];
    RATOON_UNROLL
    for (int i = 0; i < kParts * 2 * Rows; ++i) sum[i] = step.begin == 0 ? splat(0) : load(place(i));
    for (std::int64_t k = step.begin; k < step.end; k += Reader::kInputs) {
      fetch_ahead<Reader::kInputs * Reader::kInputBytes>(step.panel.weights + k * Reader::kInputBytes);
      if (Rows > 4) __builtin_prefetch(step.soon + k, 0, 2);
      RATOON_UNROLL
      for (int part = 0; part < kParts; ++part) {
        const Reader reader(step.panel, step.block_scales, k, lane + part * kLanes);
        for (int input = 0; input < Reader::kInputs; ++input) {
          const Vector weights[2] = {reader.weight(0, input), reader.weight(1, input)};
          RATOON_UNROLL
          for (int i = 0; i < 2 * Rows; ++i) {
            Vector& to = sum[part * 2 * Rows + i % 2 * Rows + i / 2];
            to = hn::MulAdd(splat(x[i / 2][k + input]), weights[i % 2], to);
          }
        }
      }
    }
    RATOON_UNROLL
    for (int i = 0; i < kParts * 2 * Rows; ++i) store(sum[i], place(i));
  }
}

template <class Reader>
void multiply(const float* x, std::int64_t stride, const ProductTile& tile) {
  constexpr int kRows = kManyRegisters ? 8 : 6;
  const Matrix& w = tile.matrix;
  const PanelLayout layout(w.inputs, w.format);
  // A step's inputs stay in the first cache, and the weights that all steps read in the second.
  const int depth = tile.rows <= kRows ? w.inputs : Reader::kInputBytes > 64 ? 384 : 768;
  for (int k = 0; k < w.inputs; k += depth) {
    for (int row = 0; row < tile.rows; row += kRows) {
      const int rows = std::min(kRows, tile.rows - row);
      const auto kernel = rows == 1   ? accumulate<Reader, 1>
                          : rows <= 4 ? accumulate<Reader, 4>
                                      : accumulate<Reader, kRows>;
      for (int panel = 0; panel < tile.panels; ++panel) {
        kernel({x + row * stride, stride, rows, layout.at(w, tile.first_panel + panel),
                w.format.block_rows > 0, k, std::min(k + depth, w.inputs),
                tile.sums.from(row, panel * kPanel),
                x + std::min(row + kRows + panel, tile.rows - 1) * stride});
      }
    }
  }
}

void multiply_floats(const float* x, std::int64_t stride, const ProductTile& tile) {
  switch (tile.matrix.format.encoding) {
    case Encoding::fp8: return multiply<CodeReader<Encoding::fp8>>(x, stride, tile);
    case Encoding::int8: return multiply<CodeReader<Encoding::int8>>(x, stride, tile);
    case Encoding::nvfp4: return multiply<CodeReader<Encoding::nvfp4>>(x, stride, tile);
    case Encoding::plain: break;
  }
  switch (tile.matrix.format.type) {
    case DType::float32: return multiply<PlainReader<DType::float32>>(x, stride, tile);
    case DType::float16: return multiply<PlainReader<DType::float16>>(x, stride, tile);
    case DType::bfloat16: return multiply<PlainReader<DType::bfloat16>>(x, stride, tile);
  }
}

}  // namespace ratoon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ratoon::cpu {

HWY_EXPORT(multiply_floats);

void float_product(const float* x, std::int64_t stride, const ProductTile& tile) {
  HWY_DYNAMIC_DISPATCH(multiply_floats)(x, stride, tile);
}

}  // namespace ratoon::cpu
#endif
