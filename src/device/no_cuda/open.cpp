#include "device/cuda/open.h"

#include "core/error.h"

namespace ratoon::cuda {

std::optional<int> first_usable() { return {}; }

std::optional<std::string> why_none_is_usable() { return {}; }

std::shared_ptr<Device> open(int index, DType /*dtype*/) {
  fail<DeviceError>("cannot use cuda:{}: this program was built without CUDA, which needs nvcc", index);
}

std::vector<std::string> describe() { return {"cuda: not in this build"}; }

}  // namespace ratoon::cuda
