#pragma once

#include <string>
#include <vector>

#include "device/device.h"

namespace ratoon {

// Unset means all, which is the fastest.
using FusedKernels = std::optional<std::vector<std::string>>;

// Throws InputError unless every name is that of a fused kernel.
void check_fused_kernels(const FusedKernels& names);

// Matrices that read the same input, whose outputs lie side by side. Those of one format are one matrix.
using Stack = std::vector<Matrix>;

int outputs_of(const Stack& stack);

// The operations that models are written in. Each runs as one fused kernel if that is switched on and can be
// launched, and otherwise as the plain operations that define it.
class Ops {
 public:
  Ops(Device& device, const FusedKernels& fused_kernels);

  Device& device() const { return device_; }
  // Those asked for, less those that fell back.
  std::vector<std::string> fused_kernels() const;

  // `values` as these matrices would read them. `room` is for the codes.
  Operand operand(Tensor values, std::span<const Matrix> readers, void* room) const;

  // Normalises each group of as many columns as `weight` has.
  void rms_norm(Tensor x, Tensor weight, float epsilon, Operand out);
  // That in place, then x *= silu(y).
  void gated_norm(Operand x, Tensor weight, float epsilon, Tensor y);
  // x += linear(input, w), then rms_norm. May overwrite `delta`, which has room for the product.
  void residual_norm(Operand input, const Matrix& w, Tensor x, Tensor delta, Tensor weight, float epsilon,
                     Operand out);
  void glu(Operand x, const Stack& gate_up, Glu kind, Tensor both, Operand out);
  void linear_gelu(Operand x, const Matrix& w, Operand out);
  // May overwrite `qkv`.
  void rope(Tensor qkv, Tensor angles, const QkvTargets& to);

 private:
  bool fused(const std::string& kernel, const std::function<void()>& launch);

  Device& device_;
  std::set<std::string> wanted_;
};

}  // namespace ratoon
