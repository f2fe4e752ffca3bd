#pragma once

#include "models/groot_config.h"
#include "policy/policy_family.h"

namespace ratoon {

// An embodiment keeps the first `chunk_length` of the model's actions.
std::shared_ptr<const PolicyFamily> groot_family(const GrootConfig& config, int chunk_length);

}  // namespace ratoon
