#pragma once

#include "device/device.h"

// A build without nvcc takes these from no_cuda/.
namespace ratoon::cuda {

std::optional<int> first_usable();
std::shared_ptr<Device> open(int index, DType dtype);
std::vector<std::string> describe();

}  // namespace ratoon::cuda
