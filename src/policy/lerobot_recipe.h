#pragma once

#include "checkpoint/config.h"
#include "policy/policy_folder.h"
#include "policy/recipe.h"

namespace ratoon {

// From config.json and the two saved pipelines. A step that is not known is refused, never skipped.
Recipe lerobot_recipe(const PolicyFolder& folder, const Config& config);

}  // namespace ratoon
