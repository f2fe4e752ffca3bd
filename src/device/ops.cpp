#include "device/ops.h"

#include <algorithm>
#include <array>

#include "core/error.h"

namespace ratoon {
namespace {

constexpr std::array<const char*, 4> kFusedKernels = {"rmsnorm", "swiglu", "rope", "residual_norm"};

}  // namespace

int outputs_of(const Stack& stack) {
  int outputs = 0;
  for (const Matrix& w : stack) outputs += w.outputs;
  return outputs;
}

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

Operand Ops::operand(Tensor values, std::span<const Matrix> readers, void* room) const {
  const auto takers =
      std::ranges::count_if(readers, [&](const Matrix& w) { return device_.takes_codes(w, values.rows); });
  Operand operand(values);
  operand.codes = takers > 0 ? room : nullptr;
  operand.only_codes = takers > 0 && takers == std::ssize(readers);
  return operand;
}

void Ops::rms_norm(Tensor x, Tensor weight, float epsilon, Operand out) {
  if (fused("rmsnorm", [&] { device_.norm(x, {}, weight, weight.cols, epsilon, out); })) return;
  device_.norm(x, {}, {}, weight.cols, epsilon, out.values());
  device_.scale(out, weight);
  device_.encode(out);
}

void Ops::gated_norm(Operand x, Tensor weight, float epsilon, Tensor y) {
  if (fused("rmsnorm", [&] { device_.norm_gate(x, weight, epsilon, y); })) return;
  rms_norm(x, weight, epsilon, x.values());
  device_.gate(x, y, Gate::silu);
}

void Ops::residual_norm(Operand input, const Matrix& w, Tensor x, Tensor delta, Tensor weight, float epsilon,
                        Operand out) {
  if (fused("residual_norm", [&] { device_.linear_norm(input, w, x, delta, weight, epsilon, out); })) return;
  device_.linear(input, w, delta);
  device_.add(x, delta);
  rms_norm(x, weight, epsilon, out);
}

void Ops::glu(Operand x, const Stack& gate_up, Glu kind, Tensor both, Operand out) {
  if (gate_up.size() == 1 && fused("swiglu", [&] { device_.linear_glu(x, gate_up[0], kind, both, out); }))
    return;
  device_.linears(x, gate_up, both);
  const Tensor gates = both.slice_cols(0, out.cols);
  kind == Glu::swiglu ? device_.silu(gates, out) : device_.gelu(gates, {}, out);
  device_.multiply(out, both.slice_cols(out.cols, out.cols));
  device_.encode(out);
}

void Ops::linear_gelu(Operand x, const Matrix& w, Operand out) {
  if (!fused("swiglu", [&] { device_.linear_gelu(x, w, out); })) device_.Device::linear_gelu(x, w, out);
}

void Ops::rope(Tensor qkv, Tensor angles, const QkvTargets& to) {
  if (fused("rope", [&] { device_.rotate_and_store(qkv, angles, to); })) return;
  const int rotated = to.q.cols + to.k.cols;
  if (angles) device_.rotate(qkv.slice_cols(0, rotated), to.head_dim, angles);
  device_.copy_rows(qkv.slice_cols(0, to.q.cols), {}, to.q, {});
  device_.copy_rows(qkv.slice_cols(to.q.cols, to.k.cols), {}, to.k, to.kv_rows);
  device_.copy_rows(qkv.slice_cols(rotated, to.v.cols), {}, to.v, to.kv_rows);
}

}  // namespace ratoon
