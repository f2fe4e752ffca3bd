// Ratoon's own folder for a Pi0.6-shaped policy, of which no trainer's is public.
#pragma once

#include "checkpoint/config.h"
#include "policy/policy_folder.h"
#include "policy/recipe.h"

namespace ratoon {

bool is_pi06(const Config& config);

// The steps around the model are those of openpi's Pi0.5. The recipe's config has the sizes too.
Recipe pi06_recipe(const PolicyFolder& folder, const Config& config, const PolicyOptions& options);

}  // namespace ratoon
