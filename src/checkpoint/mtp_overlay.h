#pragma once

#include <filesystem>
#include <memory>

#include "checkpoint/weights.h"

namespace ratoon {

// The "mtp.*" tensors of a safetensors file, or of all those in a folder. Having none is an InputError.
std::unique_ptr<Weights> open_mtp_head(const std::filesystem::path& path);

// The tensors of `upper`, and those of `lower` that it lacks.
std::unique_ptr<Weights> overlay(std::unique_ptr<Weights> upper, std::unique_ptr<Weights> lower);

}  // namespace ratoon
