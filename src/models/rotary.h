#pragma once

#include <vector>

#include "checkpoint/config.h"

namespace ratoon {

// The angle per position of each pair of a head's elements. Reads `rope_parameters`, or the older
// `rope_theta` and `rope_scaling`. A family that turns only a `share` of each head lets the config change it.
std::vector<float> rotary_frequencies(const Config& config, int head_dim, double share);
// The same for `size` elements, from one object of settings. Its own `rope_theta` outranks `base`.
std::vector<float> frequencies_of(const Config& rope, double base, int size);

}  // namespace ratoon
