#pragma once

#include <string>
#include <vector>

#include "device/device.h"

namespace ratoon {

// Unset means all, which is the fastest.
using FusedKernels = std::optional<std::vector<std::string>>;

// Throws InputError unless every name is that of a fused kernel.
void check_fused_kernels(const FusedKernels& names);

// The operations that models are written in. Each runs as one fused kernel if that is switched on and can be
// launched, and otherwise as the plain operations that define it.
class Ops {
 public:
  Ops(Device& device, const FusedKernels& fused_kernels);

  Device& device() const { return device_; }
  // Those asked for, less those that fell back.
  std::vector<std::string> fused_kernels() const;

  // Normalises each group of as many columns as `weight` has.
  void rms_norm(Tensor x, Tensor weight, float epsilon, Tensor out);
  // x += delta, then rms_norm.
  void residual_norm(Tensor x, Tensor delta, Tensor weight, float epsilon, Tensor out);
  void swiglu(Tensor x, const Matrix& gate_up, Tensor both, Tensor out);
  // May overwrite `qkv`.
  void rope(Tensor qkv, Tensor angles, const QkvTargets& to);

 private:
  bool fused(const std::string& kernel, const std::function<void()>& launch);

  Device& device_;
  std::set<std::string> wanted_;
};

}  // namespace ratoon
