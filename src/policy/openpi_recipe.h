#pragma once

#include "checkpoint/config.h"
#include "policy/policy_folder.h"
#include "policy/recipe.h"

namespace ratoon {

// From the preset and the statistics, neither of which is ever guessed. `config` may be empty.
Recipe openpi_recipe(const PolicyFolder& folder, const Config& config, const PolicyOptions& options);

}  // namespace ratoon
