#include "device/cuda/runtime.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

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

// The limit is the kernel's and not the launch's, so lowering it could refuse another thread's launch.
cudaError_t raise_shared_limit(const void* kernel, std::size_t bytes) {
  static std::mutex mutex;
  static std::map<std::pair<int, const void*>, std::size_t> limits;
  int gpu = 0;
  check(cudaGetDevice(&gpu), "finding the GPU");
  const std::scoped_lock lock(mutex);
  std::size_t& limit = limits[{gpu, kernel}];
  const std::size_t wanted = std::max(limit, bytes);
  const cudaError_t status =
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(wanted));
  if (status == cudaSuccess) limit = wanted;
  return status;
}

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that no later call reports it again
  fail<DeviceError>("CUDA failed while {}: {} ({})", doing, cudaGetErrorString(status),
                    cudaGetErrorName(status));
}

float time_on_gpu(cudaStream_t stream, const std::function<void()>& launch) {
  constexpr int kRuns = 4;
  const auto mark = [&] {
    cudaEvent_t made = nullptr;
    check(cudaEventCreate(&made), "timing a kernel");
    std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)> event(made, cudaEventDestroy);
    check(cudaEventRecord(made, stream), "timing a kernel");
    return event;
  };
  launch();
  const auto start = mark();
  for (int run = 0; run < kRuns; ++run) launch();
  const auto end = mark();
  float time = 0;
  check(cudaEventSynchronize(end.get()), "timing a kernel");
  check(cudaEventElapsedTime(&time, start.get(), end.get()), "timing a kernel");
  return time / kRuns;
}

void Queue::launch(const char* name, const void* kernel, LaunchShape shape, void** arguments) const {
  if (shape.blocks == 0) return;
  constexpr std::size_t kSharedWithoutAsking = 48 << 10;
  if (spoiler != nullptr && std::exchange(spoiler->add_next, false)) spoiler->kernels.emplace(kernel, name);
  const bool spoiled = spoiler != nullptr && spoiler->kernels.contains({kernel, name});
  cudaError_t status = cudaSuccess;
  if (shape.shared_bytes > kSharedWithoutAsking) status = raise_shared_limit(kernel, shape.shared_bytes);
  cudaLaunchAttribute attributes[] = {{.id = cudaLaunchAttributeProgrammaticStreamSerialization},
                                      {.id = cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = overlap ? 1 : 0;
  attributes[1].val.clusterDim = {shape.cluster, 1, 1};
  const cudaLaunchConfig_t config{shape.blocks, shape.threads, spoiled ? 1 << 20 : shape.shared_bytes,
                                  stream,       attributes,    shape.cluster > 0 ? 2U : overlap ? 1U : 0U};
  if (status == cudaSuccess) status = cudaLaunchKernelExC(&config, kernel, arguments);
  if (status == cudaSuccess) return;
  if (!is_refusal(status)) check(status, fmt::format("launching {}", name).c_str());
  cudaGetLastError();
  fail<LaunchError>("{} cannot be launched: {}", name, cudaGetErrorString(status));
}

}  // namespace ratoon::cuda
