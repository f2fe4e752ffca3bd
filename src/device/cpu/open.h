#pragma once

#include "device/device.h"

namespace ratoon::cpu {

// 0 threads means one for each core that this process may use.
std::shared_ptr<Device> open(DType dtype, int threads);
std::string describe();

}  // namespace ratoon::cpu
