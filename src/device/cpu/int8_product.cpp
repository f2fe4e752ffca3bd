// Products of int8 weights with activations that are rounded to int8.
//
// A row of activations is cut into blocks of kInputBlock = 32, of which the last may be shorter. A block's
// scale is row_scale(int8, its largest magnitude), which is that over 127, and a code is x / scale, rounded
// to the nearest with ties to even. Within a block the products of codes sum exactly, as integers. Those sums
// times their scales are added in float32, block by block, and the weights' row scale multiplies the total.
#include <algorithm>
#include <cstring>

#include "device/cpu/machine.h"
#include "device/cpu/products.h"
#include "device/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/int8_product.cpp"
#include <hwy/foreach_target.h>

#include "device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ratoon::cpu::HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)

HWY_INLINE void round_block(const float* x, RoundedBlock& out) {
  // Compared as integers, a NaN is the largest, so it reaches the scale and the results.
  Ints peak = hn::Zero(kInts);
  RATOON_UNROLL
  for (int i = 0; i < kInputBlock; i += kLanes)
    peak = hn::Max(peak, hn::BitCast(kInts, hn::Abs(load(x + i))));
  const float scale =
      row_scale(Encoding::int8, std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kInts, peak))));
  const hn::Rebind<std::int8_t, Floats> bytes;
  Vector total = splat(0);
  RATOON_UNROLL
  for (int i = 0; i < kInputBlock; i += kLanes) {
    const Vector shift = splat(0x1.8p23F);  // as in int8_code
    const Vector shifted = hn::Add(hn::Div(load(x + i), splat(scale)), shift);
    total = hn::Add(total, hn::Sub(shifted, shift));
    hn::StoreU(hn::DemoteTo(bytes, hn::Sub(hn::BitCast(kInts, shifted), hn::BitCast(kInts, shift))), bytes,
               out.codes + i);
  }
  out.scale = scale;
  out.correction = int8_code(-kInt8Offset * hn::GetLane(hn::SumOfLanes(kFloats, total)));
}

void round_blocks(const float* x, int count, RoundedBlock* out) {
  int i = 0;
  for (; i + kInputBlock <= count; i += kInputBlock) round_block(x + i, *out++);
  if (i == count) return;
  float rest[kInputBlock] = {};
  std::copy(x + i, x + count, rest);
  round_block(rest, *out);
}

constexpr bool kX86Vectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2;

// Adds the four products of each word's bytes, where the weights' bytes have kInt8Offset in them. Only VNNI
// leaves it in the sum.
template <bool Vnni>
HWY_INLINE Ints add_products(Ints sum, Ints weights, const std::int8_t* codes) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  int word = 0;
  std::memcpy(&word, codes, sizeof(word));
  const auto x = hn::Set(kInts, word).raw;
  if constexpr (Vnni) {
    // An intrinsic would need a target of its own, which Highway 1.0 lacks.
    auto raw = sum.raw;
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(weights.raw), "v"(x));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(weights.raw), "x"(x));
#endif
    return Ints{raw};
  }
  // With the weights' signs moved to the inputs, a pair of products fits 16 bits and cannot saturate.
  const auto w = hn::Xor(weights, hn::Set(kInts, static_cast<int>(0x01010101U * kInt8Offset))).raw;
#if HWY_TARGET == HWY_AVX3
  const auto signed_x = _mm512_mask_sub_epi8(x, _mm512_movepi8_mask(w), _mm512_setzero_si512(), x);
  const auto pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(w), signed_x);
  return hn::Add(sum, Ints{_mm512_madd_epi16(pairs, _mm512_set1_epi16(1))});
#else
  const auto pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(x, w));
  return hn::Add(sum, Ints{_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))});
#endif
#else
  RATOON_UNROLL
  for (int i = 0; i < 4; ++i) {
    const Ints byte = hn::And(hn::ShiftRightSame(weights, 8 * i), hn::Set(kInts, 255));
    sum = hn::Add(sum, hn::Mul(hn::Sub(byte, hn::Set(kInts, kInt8Offset)), hn::Set(kInts, codes[i])));
  }
  return sum;
#endif
}

// Rows of `blocks` blocks by one panel. Those beyond `rows` repeat the last.
template <bool Vnni, int Rows>
HWY_NOINLINE void multiply_panel(const RoundedBlock* x, int rows, std::int64_t blocks, const Panel& panel,
                                 const Sums& sums) {
  const RoundedBlock* starts[Rows];
  RATOON_UNROLL
  for (int r = 0; r < Rows; ++r) starts[r] = x + std::min(r, rows - 1) * blocks;
  // A lone row reads each line of the weights once.
  constexpr int kVectors = Rows == 1 ? std::min(kPanel / kLanes, 4) : 2;
  constexpr int kSums = Rows * kVectors;
  for (int part = 0; part < kPanel; part += kVectors * kLanes) {
    Vector total[kSums];
    RATOON_UNROLL
    for (Vector& value : total) value = splat(0);
    const int* words = reinterpret_cast<const int*>(panel.weights) + part;
    for (std::int64_t block = 0; block < blocks; ++block) {
      Ints sum[kSums];
      RATOON_UNROLL
      for (int i = 0; i < kSums; ++i)
        sum[i] = hn::Set(kInts, Vnni ? starts[i / kVectors][block].correction : 0);
      RATOON_UNROLL
      for (int k = 0; k < kInputBlock; k += 4, words += kPanel) {
        fetch_ahead<kVectors * sizeof(Ints)>(words);
        Ints weights[kVectors];
        RATOON_UNROLL
        for (int v = 0; v < kVectors; ++v) weights[v] = hn::LoadU(kInts, words + v * kLanes);
        RATOON_UNROLL
        for (int i = 0; i < kSums; ++i)
          sum[i] = add_products<Vnni>(sum[i], weights[i % kVectors], starts[i / kVectors][block].codes + k);
      }
      RATOON_UNROLL
      for (int i = 0; i < kSums; ++i)
        total[i] =
            hn::MulAdd(hn::ConvertTo(kFloats, sum[i]), splat(starts[i / kVectors][block].scale), total[i]);
    }
    RATOON_UNROLL
    for (int i = 0; i < kSums; ++i) {
      const int lane = part + i % kVectors * kLanes;
      store(hn::Mul(total[i], load(panel.scales + lane)), sums.row(std::min(i / kVectors, rows - 1)) + lane);
    }
  }
}

template <bool Vnni>
void multiply_tile(const RoundedBlock* x, const ProductTile& tile) {
  constexpr int kRows = kManyRegisters ? 6 : 3;
  const PanelLayout layout(tile.matrix.inputs, tile.matrix.format);
  const std::int64_t blocks = ceil_div(tile.matrix.inputs, kInputBlock);
  // So many panels stay in the second cache while all rows pass.
  const int held = static_cast<int>(ceil_div<std::size_t>(256 << 10, layout.bytes()));
  for (int first = 0; first < tile.panels; first += held) {
    for (int row = 0; row < tile.rows; row += kRows) {
      const int rows = std::min(kRows, tile.rows - row);
      const auto kernel = rows == 1 ? multiply_panel<Vnni, 1> : multiply_panel<Vnni, kRows>;
      for (int panel = first; panel < std::min(first + held, tile.panels); ++panel) {
        kernel(x + row * blocks, rows, blocks, layout.at(tile.matrix, tile.first_panel + panel),
               tile.sums.from(row, panel * kPanel));
      }
    }
  }
}

void multiply_codes(const RoundedBlock* x, const ProductTile& tile) {
  if (uses_vnni()) return multiply_tile<kX86Vectors>(x, tile);
  multiply_tile<false>(x, tile);
}

}  // namespace ratoon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ratoon::cpu {

HWY_EXPORT(round_blocks);
HWY_EXPORT(multiply_codes);

void round_row(const float* x, int count, RoundedBlock* out) {
  HWY_DYNAMIC_DISPATCH(round_blocks)(x, count, out);
}

void int8_product(const RoundedBlock* x, const ProductTile& tile) {
  HWY_DYNAMIC_DISPATCH(multiply_codes)(x, tile);
}

}  // namespace ratoon::cpu
#endif
