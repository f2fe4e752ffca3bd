#pragma once

#include "decide/calibration.h"
#include "evaluate/split.h"

namespace ratoon {

// A temperature, biases and a threshold, from the fitted rows alone.
Correction fit_correction(const RowSplit& split, double target_error);

}  // namespace ratoon
