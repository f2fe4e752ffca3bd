#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace ratoon {

// A checkpoint has one or the other. With both, the single file is used, as in Transformers.
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kIndexFile = "model.safetensors.index.json";

// The names of the tensors in each shard. A shard's name is a path that stays inside the index's folder.
using ShardIndex = std::map<std::string, std::vector<std::string>>;

ShardIndex read_shard_index(const std::filesystem::path& file);

}  // namespace ratoon
