#pragma once

#include <memory>

#include "checkpoint/weights.h"

namespace ratoon {

// Random parameters of any name and shape, for benchmarks and tests that need no files. A matrix is
// N(0, 1 / inputs); a bias is N(0, 0.1^2), and any other vector one more than that. `has` is always false,
// so a model asks only for what its config requires.
std::unique_ptr<Weights> seeded_weights(DType type, unsigned seed = 0);

}  // namespace ratoon
