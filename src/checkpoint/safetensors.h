#pragma once

#include <filesystem>
#include <memory>

#include "checkpoint/weights.h"

namespace ratoon {

// Opens a folder's model.safetensors, or the shards that its index lists. Every header is validated here, so
// a damaged checkpoint is an InputError before any tensor is read.
std::unique_ptr<Weights> open_safetensors(const std::filesystem::path& folder);

}  // namespace ratoon
