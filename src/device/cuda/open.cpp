#include "device/cuda/open.h"

#include "core/error.h"
#include "device/cuda/cuda_device.h"

namespace ratoon::cuda {
namespace {

bool has_driver() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess && version > 0;
}

int count_gpus() {
  if (!has_driver()) throw DeviceError("no NVIDIA driver is installed");
  int count = 0;
  check(cudaGetDeviceCount(&count), "looking for a GPU");
  return count;
}

// Throws a DeviceError that says why not.
void require_usable(int index) {
  if (const int count = count_gpus(); index >= count) {
    fail<DeviceError>("there is no such GPU; this machine shows {}", count);
  }
  cudaDeviceProp gpu{};
  check(cudaGetDeviceProperties(&gpu, index), "reading the GPU's properties");
  if (gpu.major < 8) {
    fail<DeviceError>("{} has compute capability {}.{}, and 8.0 is needed", gpu.name, gpu.major, gpu.minor);
  }
  check(cudaSetDevice(index), "selecting the GPU");
  if (compiled_capability() == 0) {
    fail<DeviceError>("this build has no kernels for {}; configure it with -DCMAKE_CUDA_ARCHITECTURES={}{}",
                      gpu.name, gpu.major, gpu.minor);
  }
}

int count_gpus_quietly() {
  try {
    return count_gpus();
  } catch (const DeviceError&) {
    return 0;
  }
}

std::optional<std::string> why_unusable(int index) {
  try {
    require_usable(index);
    Blas::require_library();
    return {};
  } catch (const DeviceError& error) {
    return error.what();
  }
}

}  // namespace

std::optional<int> first_usable() {
  for (int index = 0; index < count_gpus_quietly(); ++index) {
    if (!why_unusable(index)) return index;
  }
  return {};
}

std::optional<std::string> why_none_is_usable() {
  return has_driver() && !first_usable() ? why_unusable(0) : std::nullopt;
}

std::shared_ptr<Device> open(int index, DType dtype) {
  try {
    require_usable(index);
  } catch (const DeviceError& error) {
    fail<DeviceError>("cannot use cuda:{}: {}", index, error.what());
  }
  return std::make_shared<CudaDevice>(index, dtype);
}

std::vector<std::string> describe() {
  std::vector<std::string> lines;
  for (int index = 0; index == 0 || index < count_gpus_quietly(); ++index) {
    if (const auto reason = why_unusable(index)) {
      lines.push_back(fmt::format("cuda:{}: not usable: {}", index, *reason));
      continue;
    }
    const CudaDevice device(index, DType::float16);
    lines.push_back(fmt::format("{}: {}, {:.1f} GiB free; {} kernels for sm_{}, {} products, {} attention",
                                device.name(), device.hardware(), device.free_memory() / 0x1p30,
                                device.uses_hopper() ? "Hopper" : "portable", compiled_capability(),
                                device.uses_hopper() ? "wgmma" : "cuBLASLt", device.attention_kernel()));
  }
  return lines;
}

}  // namespace ratoon::cuda
