#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "device/device.h"

namespace ratoon::cuda {

// Products through cuBLASLt.
class Blas {
 public:
  static constexpr std::size_t kWorkspaceBytes = 32 << 20;

  // Throws DeviceError if the library is not installed.
  static void require_library();

  explicit Blas(Buffer workspace);
  ~Blas();

  // The library's first choice of kernel can be 60% slower than its third. With `tune`, a shape takes the
  // fastest of those that do not split the sum. On Hopper these all round alike, so timing changes no result.
  void linear(const Tensor& x, const Matrix& w, const Tensor& out, cudaStream_t stream, bool tune);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ratoon::cuda
