#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "ratoon/options.h"

namespace ratoon {

struct CheckpointFolder {
  std::filesystem::path path;
  std::string revision;    // the commit of a hub model; empty for a plain folder
  bool is_online = false;  // the hub has answered for it
};

// Asking without the weights first lets a caller refuse a model before gigabytes are fetched.
enum class CheckpointFiles { config, without_weights, all };

// Finds a folder, or a Hugging Face id in the standard hub cache, downloading the files that are missing.
// An unknown or gated model is an InputError; a failing network or disk is an Error.
CheckpointFolder find_checkpoint(const std::string& model, const CheckpointOptions& options,
                                 CheckpointFiles files);

// Makes a folder that was asked for file by file the one that its branch stands for in the cache.
void record_checkpoint(const std::string& model, const CheckpointOptions& options,
                       const CheckpointFolder& folder);

// One more file of a checkpoint that was found, downloaded if it must and may be. Nothing if it is absent.
std::optional<std::filesystem::path> find_checkpoint_file(const std::string& model,
                                                          const CheckpointOptions& options,
                                                          const CheckpointFolder& folder,
                                                          const std::string& name);

}  // namespace ratoon
