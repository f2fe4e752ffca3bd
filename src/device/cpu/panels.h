#pragma once

#include "device/device.h"

namespace ratoon::cpu {

// A matrix is stored as [outputs / kPanel][inputs][kPanel] in the checkpoint's type, padded with zeros.
// Vector lanes then run across outputs, and each output sums along its inputs in order.
constexpr int kPanel = 32;

// One panel, with a row for each input.
inline Tensor panel_of(const Matrix& matrix, int panel) {
  const Tensor first{matrix.memory.get(), matrix.format.type, matrix.inputs, kPanel};
  return {first.at(std::int64_t{panel} * matrix.inputs), matrix.format.type, matrix.inputs, kPanel};
}

}  // namespace ratoon::cpu
