#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "device/device.h"

namespace ratoon::cuda {

// Throws a DeviceError that says what was being done.
void check(cudaError_t status, const char* doing);

struct LaunchShape {
  unsigned blocks = 1;
  unsigned threads = 256;
  std::size_t shared_bytes = 0;
  unsigned cluster = 0;  // blocks that run together, on Hopper
};

// For tests: kernels that ask for more shared memory than exists, so that they are really refused.
struct Spoiler {
  bool add_next = false;
  std::set<std::pair<const void*, std::string_view>> kernels;  // and the names they were launched by
};

// Where kernels are launched.
struct Queue {
  cudaStream_t stream = nullptr;
  bool overlap = false;        // a kernel may start before the last one ends, and then waits for it
  Spoiler* spoiler = nullptr;  // or none

  // Throws LaunchError if the kernel is refused, and DeviceError if the device has failed.
  void launch(const char* name, const void* kernel, LaunchShape shape, void** arguments) const;
};

// The milliseconds that `launch` keeps the stream busy, once it is warm.
float time_on_gpu(cudaStream_t stream, const std::function<void()>& launch);

// The compute capability, times ten, that the current GPU's kernels were compiled for; 0 if it has none.
int compiled_capability();

}  // namespace ratoon::cuda
