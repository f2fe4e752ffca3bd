#pragma once

#include <filesystem>
#include <memory>

#include "checkpoint/weights.h"
#include "models/groot_config.h"

namespace ratoon {

// A folder's tensors as GrootConfig describes them, for the embodiment in `slot`. Fills in the sizes of the
// config's backbone, which only they record.
std::shared_ptr<const Weights> groot_weights(const std::filesystem::path& folder, int slot,
                                             GrootConfig& config);

}  // namespace ratoon
