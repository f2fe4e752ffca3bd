#pragma once

#include <memory>

#include "checkpoint/weights.h"

namespace ratoon {

// Random parameters of any name and shape, for benchmarks and tests that need no files. A matrix is
// N(0, 1 / inputs), and a vector N(0, 0.1^2) about its neutral value. Of the tensors that a model may do
// without, they have only a hybrid's MTP head.
std::unique_ptr<Weights> seeded_weights(DType type, unsigned seed = 0);

}  // namespace ratoon
