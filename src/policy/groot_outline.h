#pragma once

#include "checkpoint/config.h"
#include "policy/policy_folder.h"
#include "policy/policy_outline.h"

namespace ratoon {

// Whether a config.json is that of any GR00T, also of one that cannot be loaded.
bool is_groot(const Config& config);

// As PolicyOutline::read, for a folder in NVIDIA's layout.
PolicyOutline groot_outline(const PolicyFolder& folder, const Config& config, const PolicyOptions& options,
                            const CheckpointOptions& checkpoint);

}  // namespace ratoon
