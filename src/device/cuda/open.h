#pragma once

#include "device/device.h"

// A build without nvcc takes these from no_cuda/.
namespace ratoon::cuda {

std::optional<int> first_usable();
// Nothing where there is a usable GPU, or no driver to suggest that one was expected.
std::optional<std::string> why_none_is_usable();
std::shared_ptr<Device> open(int index, DType dtype);
std::vector<std::string> describe();

}  // namespace ratoon::cuda
