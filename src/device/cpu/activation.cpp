// SiLU, GELU and gates, which are all a sigmoid times something.
#include "device/cpu/activation.h"

#include <algorithm>
#include <array>

#include "device/cpu/cpu_device.h"
#include "device/cpu/float_row.h"
#include "device/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/activation.cpp"
#include <hwy/foreach_target.h>

#include "device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ratoon::cpu::HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)

void activate_row(const float* x, const float* factors, int count, Gate kind, float* out) {
  const auto activate = [&](const float* from) HWY_ATTR {
    const Vector value = load(from);
    const Vector small = exp_of_negative(hn::Neg(hn::Abs(value)));
    const Vector top = kind == Gate::silu ? value : splat(1);
    return hn::Div(hn::IfThenElse(hn::Lt(value, splat(0)), hn::Mul(top, small), top),
                   hn::Add(splat(1), small));
  };
  int i = 0;
  for (; i + kLanes <= count; i += kLanes)
    store(hn::Mul(activate(x + i), factors != nullptr ? load(factors + i) : splat(1)), out + i);
  if (i == count) return;
  float rest[kLanes] = {};
  std::copy(x + i, x + count, rest);
  store(activate(rest), rest);
  for (int j = i; j < count; ++j) out[j] = rest[j - i] * (factors != nullptr ? factors[j] : 1);
}

}  // namespace ratoon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ratoon::cpu {

HWY_EXPORT(activate_row);

void activate_floats(const float* x, const float* factors, int count, Gate kind, float* out) {
  HWY_DYNAMIC_DISPATCH(activate_row)(x, factors, count, kind, out);
}

void CpuDevice::silu(Tensor x, Tensor out) {
  for_rows(x.rows, x.cols, [&](int row) {
    FloatRow result(out, row);
    activate_floats(FloatRow(x, row).data(), nullptr, x.cols, Gate::silu, result.data());
    result.store();
  });
}

// tanh(u) = 2 sigmoid(2u) - 1, so this is x times the sigmoid of a cubic.
void CpuDevice::gelu(Tensor x, Tensor factors, Tensor out) {
  for_rows(x.rows, x.cols, [&](int row) {
    FloatRow input(x, row);
    FloatRow times(factors ? factors : x, row);
    FloatRow result(out, row);
    constexpr int kStep = 256;
    std::array<float, kStep> cubic, product;
    for (int first = 0; first < x.cols; first += kStep) {
      const int count = std::min(kStep, x.cols - first);
      const float* values = input.data() + first;
      const float* others = times.data() + first;
      const bool alone = !factors;
#pragma omp simd
      for (int i = 0; i < count; ++i) {
        cubic[i] = values[i] * (1.5957691216F + 0.0713548163F * values[i] * values[i]);
        product[i] = values[i] * (alone ? 1 : others[i]);
      }
      activate_floats(cubic.data(), product.data(), count, Gate::sigmoid, result.data() + first);
    }
    result.store();
  });
}

void CpuDevice::gate(Operand x, Tensor y, Gate kind) {
  for_rows(x.rows, x.cols, [&](int row) {
    FloatRow gated(x, row);
    activate_floats(FloatRow(y, row).data(), gated.data(), x.cols, kind, gated.data());
    gated.store();
  });
}

}  // namespace ratoon::cpu
#endif
