#pragma once

#include <filesystem>
#include <string>

#include "ratoon/options.h"

namespace ratoon {

struct CheckpointFolder {
  std::filesystem::path path;
  std::string revision;  // the commit of a hub model; empty for a plain folder
};

// Asking without the weights first lets a caller refuse a model before gigabytes are fetched.
enum class CheckpointFiles { without_weights, all };

// Finds a folder, or a Hugging Face id in the standard hub cache, downloading the files that are missing.
// An unknown or gated model is an InputError; a failing network or disk is an Error.
CheckpointFolder find_checkpoint(const std::string& model, const CheckpointOptions& options,
                                 CheckpointFiles files);

}  // namespace ratoon
