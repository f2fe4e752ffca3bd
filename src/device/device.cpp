#include "device/device.h"

#include <charconv>

#include "core/convert.h"
#include "core/error.h"
#include "device/cpu/open.h"
#include "device/cuda/open.h"

namespace ratoon {
namespace {

constexpr int kMaxThreads = 1024;

std::optional<int> gpu_index(std::string_view name) {
  if (name == "cuda") return 0;
  if (!name.starts_with("cuda:")) return {};
  name.remove_prefix(5);
  int index = 0;
  const auto [end, error] = std::from_chars(name.begin(), name.end(), index);
  if (error != std::errc() || end != name.end() || index < 0) return {};
  return index;
}

}  // namespace

OwnedTensor Device::allocate_tensor(DType type, int rows, int cols) {
  Buffer memory = allocate(Tensor{nullptr, type, rows, cols}.bytes());
  return {{memory.get(), type, rows, cols}, memory};
}

void Device::send_floats(std::span<const float> values, const Tensor& to) {
  std::vector<std::byte> converted(to.bytes());
  convert(values.data(), DType::float32, converted.data(), to.type, values.size());
  upload(converted.data(), to.data, converted.size());
}

std::vector<float> Device::fetch_floats(const Tensor& from) {
  std::vector<std::byte> stored(from.bytes());
  download(from.data, stored.data(), stored.size());
  std::vector<float> values(stored.size() / size_of(from.type));
  convert(stored.data(), from.type, values.data(), DType::float32, values.size());
  return values;
}

void Device::linears(Operand x, std::span<const Matrix> stack, Tensor out) {
  for (int first = 0; const Matrix& w : stack) {
    linear(x, w, out.slice_cols(first, w.outputs));
    first += w.outputs;
  }
}

void Device::linear_gelu(Operand x, const Matrix& w, Operand out) {
  linear(x, w, out);
  gelu(out, {}, out);
  encode(out);
}

void Device::linear_norm(Operand input, const Matrix& w, Tensor x, Tensor delta, Tensor weight, float epsilon,
                         Operand out) {
  linear(input, w, delta);
  norm(x, delta, weight, x.cols, epsilon, out);
}

void Device::norm_gate(Operand x, Tensor weight, float epsilon, Tensor y) {
  norm(x, {}, weight, weight.cols, epsilon, x.values());
  gate(x, y, Gate::silu);
}

std::unique_ptr<Graph> Device::capture(const std::function<void()>& /*launches*/) {
  fail<LaunchError>("device {} has no graphs", name());
}

bool Device::attempt(const std::string& kernel, const std::function<void()>& launch) {
  if (fallbacks_.contains(kernel)) return false;
  try {
    if (injected_.erase(kernel) > 0) spoil_next_launch();
    launch();
    return true;
  } catch (const LaunchError& error) {
    fallbacks_[kernel] = error.what();
    return false;
  }
}

void check_device(const std::string& name, int threads) {
  if (name != "auto" && name != "cpu" && !gpu_index(name)) {
    fail("device must be auto, cpu, cuda or cuda:N, not \"{}\"", name);
  }
  if (threads < 0 || threads > kMaxThreads) {
    fail("threads must be from 1 to {}, or 0 for every core, not {}", kMaxThreads, threads);
  }
}

std::shared_ptr<Device> open_device(const std::string& name, std::optional<DType> dtype, int threads,
                                    DType gpu_default) {
  check_device(name, threads);
  std::optional<int> gpu = gpu_index(name);
  if (name == "auto") gpu = cuda::first_usable();
  if (gpu) return cuda::open(*gpu, dtype.value_or(gpu_default));
  return cpu::open(dtype.value_or(DType::float32), threads);
}

std::optional<std::string> why_auto_takes_the_cpu() { return cuda::why_none_is_usable(); }

std::vector<std::string> describe_devices() {
  std::vector<std::string> lines = cuda::describe();
  lines.insert(lines.begin(), cpu::describe());
  return lines;
}

std::unique_ptr<AttentionBackend> make_attention_backend(const AttentionSpec& spec,
                                                         const AttentionOptions& options) {
  // The caller has to know where the slots are.
  if (options.device == "auto") fail("an attention backend's device must be cpu, cuda or cuda:N, not auto");
  return open_device(options.device, options.dtype, options.threads)->make_attention(spec, options.slots);
}

}  // namespace ratoon
