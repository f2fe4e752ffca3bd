// Reads the folder of a Pi0, Pi0.5, Pi0-FAST or Pi0.6-shaped policy, as LeRobot or openpi saved it.
#pragma once

#include "policy/policy_folder.h"
#include "policy/policy_outline.h"

namespace ratoon {

bool is_pi(const Config& config);

PolicyOutline pi_outline(const PolicyFolder& named, const PolicyOptions& policy,
                         const CheckpointOptions& checkpoint);

}  // namespace ratoon
