#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "device/device.h"

namespace ratoon::cuda {

// Products through cuBLASLt. It takes the library's first choice of kernel and times none, so that every
// process rounds alike.
class Blas {
 public:
  static constexpr std::size_t kWorkspaceBytes = 32 << 20;

  // Throws DeviceError if the library is not installed.
  static void require_library();

  explicit Blas(Buffer workspace);
  ~Blas();

  void linear(const Tensor& x, const Matrix& w, const Tensor& out, cudaStream_t stream);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ratoon::cuda
