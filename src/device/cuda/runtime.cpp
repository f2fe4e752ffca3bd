#include "device/cuda/runtime.h"

#include "core/error.h"

namespace ratoon::cuda {
namespace {

// These leave the context sound. Any other error may come from a kernel that ran earlier.
bool is_refusal(cudaError_t status) {
  switch (status) {
    case cudaErrorInvalidValue:
    case cudaErrorInvalidConfiguration:
    case cudaErrorLaunchOutOfResources:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorInvalidPtx:
    case cudaErrorJitCompilerNotFound: return true;
    default: return false;
  }
}

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that no later call reports it again
  fail<DeviceError>("CUDA failed while {}: {} ({})", doing, cudaGetErrorString(status),
                    cudaGetErrorName(status));
}

void Queue::launch(const char* name, const void* kernel, LaunchShape shape, void** arguments) const {
  if (shape.blocks == 0) return;
  constexpr std::size_t kSharedWithoutAsking = 48 << 10;
  cudaError_t status = cudaSuccess;
  if (shape.shared_bytes > kSharedWithoutAsking) {
    status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  static_cast<int>(shape.shared_bytes));
  }
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{shape.blocks, shape.threads, spoiled ? 1 << 20 : shape.shared_bytes,
                                  stream,       &early,        overlap ? 1U : 0U};
  if (status == cudaSuccess) status = cudaLaunchKernelExC(&config, kernel, arguments);
  if (status == cudaSuccess) return;
  if (!is_refusal(status)) check(status, fmt::format("launching {}", name).c_str());
  cudaGetLastError();
  fail<LaunchError>("{} cannot be launched: {}", name, cudaGetErrorString(status));
}

}  // namespace ratoon::cuda
