#pragma once

#include "device/device.h"

namespace ratoon::cpu {

// out = sigmoid(x), or silu(x), times `factors` if there are any
void activate_floats(const float* x, const float* factors, int count, Gate kind, float* out);

}  // namespace ratoon::cpu
