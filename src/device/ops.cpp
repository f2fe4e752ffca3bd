#include "device/ops.h"

#include <algorithm>
#include <array>

#include "core/error.h"

namespace ratoon {
namespace {

constexpr std::array<const char*, 4> kFusedKernels = {"rmsnorm", "swiglu", "rope", "residual_norm"};

}  // namespace

void check_fused_kernels(const FusedKernels& names) {
  if (!names) return;
  for (const std::string& name : *names) {
    if (std::find(kFusedKernels.begin(), kFusedKernels.end(), name) == kFusedKernels.end()) {
      fail("a fused kernel must be rmsnorm, swiglu, rope or residual_norm, not \"{}\"", name);
    }
  }
}

Ops::Ops(Device& device, const FusedKernels& fused_kernels)
    : device_(device), wanted_(kFusedKernels.begin(), kFusedKernels.end()) {
  check_fused_kernels(fused_kernels);
  if (fused_kernels) wanted_ = {fused_kernels->begin(), fused_kernels->end()};
}

std::vector<std::string> Ops::fused_kernels() const {
  std::vector<std::string> names;
  for (const char* name : kFusedKernels) {
    if (wanted_.contains(name) && !device_.fallbacks().contains(name)) names.emplace_back(name);
  }
  return names;
}

bool Ops::fused(const std::string& kernel, const std::function<void()>& launch) {
  return wanted_.contains(kernel) && device_.attempt(kernel, launch);
}

void Ops::rms_norm(Tensor x, Tensor weight, float epsilon, Tensor out) {
  if (fused("rmsnorm", [&] { device_.norm(x, {}, weight, weight.cols, epsilon, out); })) return;
  device_.norm(x, {}, {}, weight.cols, epsilon, out);
  device_.scale(out, weight);
}

void Ops::residual_norm(Tensor x, Tensor delta, Tensor weight, float epsilon, Tensor out) {
  if (fused("residual_norm", [&] { device_.norm(x, delta, weight, weight.cols, epsilon, out); })) return;
  device_.add(x, delta);
  rms_norm(x, weight, epsilon, out);
}

void Ops::swiglu(Tensor x, const Matrix& gate_up, Tensor both, Tensor out) {
  if (fused("swiglu", [&] { device_.linear_swiglu(x, gate_up, both, out); })) return;
  device_.linear(x, gate_up, both);
  device_.silu(both.slice_cols(0, out.cols), out);
  device_.multiply(out, both.slice_cols(out.cols, out.cols));
}

void Ops::rope(Tensor qkv, Tensor angles, const QkvTargets& to) {
  if (fused("rope", [&] { device_.rotate_and_store(qkv, angles, to); })) return;
  const int rotated = to.q.cols + to.k.cols;
  device_.rotate(qkv.slice_cols(0, rotated), to.head_dim, angles);
  device_.copy_rows(qkv.slice_cols(0, to.q.cols), {}, to.q, {});
  device_.copy_rows(qkv.slice_cols(to.q.cols, to.k.cols), {}, to.k, to.kv_rows);
  device_.copy_rows(qkv.slice_cols(rotated, to.v.cols), {}, to.v, to.kv_rows);
}

}  // namespace ratoon
