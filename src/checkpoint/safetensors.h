#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "checkpoint/tensor_index.h"
#include "checkpoint/weights.h"

namespace ratoon {

// Opens a folder's model.safetensors, or the shards that its index lists. Every header is validated here, so
// a damaged checkpoint is an InputError before any tensor is read.
std::unique_ptr<Weights> open_safetensors(const std::filesystem::path& folder);

// Throws InputError for a PEFT adapter, also one beside whole weights, to which Transformers would apply it.
void refuse_adapter(const std::filesystem::path& folder);

// The same tensors, for a reader that has names of its own for them.
TensorIndex index_safetensors(const std::filesystem::path& folder);

// The tensors of these files whose names start with `prefix`. Null if there are none.
std::unique_ptr<Weights> open_tensors(std::span<const std::filesystem::path> files, std::string_view prefix);

}  // namespace ratoon
