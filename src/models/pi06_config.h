#pragma once

#include "checkpoint/config.h"
#include "models/pi_config.h"

namespace ratoon {

// Gives a robot's config the model that a Pi0.6-shaped folder's config.json describes: Pi0.5 on Gemma 3.
// Throws InputError for a setting that Ratoon does not compute.
PiConfig with_pi06_shape(PiConfig robot, const Config& config);

}  // namespace ratoon
