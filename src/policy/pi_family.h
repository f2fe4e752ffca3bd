#pragma once

#include "models/pi_config.h"
#include "policy/policy_family.h"

namespace ratoon {

std::shared_ptr<const PolicyFamily> pi_family(const PiConfig& config);

}  // namespace ratoon
