// Vector helpers. Highway includes this once for each instruction set, hence the guard that toggles.
#if defined(RATOON_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RATOON_SIMD_INL_H
#undef RATOON_SIMD_INL_H
#else
#define RATOON_SIMD_INL_H
#endif

#include <hwy/highway.h>

// Keeps an array of vectors in registers.
#define RATOON_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace ratoon::cpu::HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr hn::RebindToUnsigned<Floats> kWords;
constexpr hn::RebindToSigned<Floats> kInts;
using Words = hn::Vec<hn::RebindToUnsigned<Floats>>;
using Ints = hn::Vec<hn::RebindToSigned<Floats>>;
constexpr int kLanes = static_cast<int>(hn::MaxLanes(kFloats));
constexpr bool kManyRegisters = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;

HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, kFloats, to); }

// For a loop that reads Bytes of a long stream at each step. The address need not be valid.
template <int Bytes>
HWY_INLINE void fetch_ahead(const void* here) {
  constexpr int kDistance = 2048;
  RATOON_UNROLL
  for (int line = 0; line < Bytes; line += 64)
    __builtin_prefetch(static_cast<const char*>(here) + kDistance + line);
}

// e^x for x <= 0, to about one unit in the last place. Exactly 1 at 0, and 0 where it would be subnormal.
HWY_INLINE Vector exp_of_negative(Vector x) {
  const hn::RebindToUnsigned<Floats> bits;
  // Adding 1.5 * 2^23 rounds to an integer n, and leaves n + 127 in the low bits.
  const Vector shift = splat(0x1.8p23F + 127);
  const Vector shifted = hn::MulAdd(x, splat(1.44269504F), shift);
  const Vector n = hn::Sub(shifted, shift);
  // ln 2 in two parts, the first short enough for an exact product.
  const Vector rest = hn::NegMulAdd(n, splat(1.42860677e-6F), hn::NegMulAdd(n, splat(0x1.62e4p-1F), x));
  Vector series = splat(1.0F / 5040);
  RATOON_UNROLL
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, rest, splat(term));
  }
  const Vector power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(bits, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87)), hn::Mul(series, power));
}

}  // namespace ratoon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
