#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/config.h"
#include "checkpoint/hub.h"

namespace ratoon {

// A folder, or a repository on the hub whose files are fetched as they are asked for.
class PolicyFolder {
 public:
  PolicyFolder(std::string name, CheckpointOptions options)
      : name_(std::move(name)),
        options_(std::move(options)),
        folder_(find_checkpoint(name_, options_, CheckpointFiles::config)) {}

  const std::string& name() const { return name_; }
  const std::filesystem::path& path() const { return folder_.path; }

  // Of what is on this machine already.
  bool holds(const char* entry) const {
    std::error_code ignored;
    return std::filesystem::exists(path() / entry, ignored);
  }

  // openpi's PyTorch trainer writes none.
  Config config() const {
    return holds("config.json") ? Config::read(path() / "config.json") : Config::parse("{}", name_);
  }

  std::optional<std::filesystem::path> find(const std::string& file) const {
    return find_checkpoint_file(name_, options_, folder_, file);
  }

  // Fetches the weights if it must.
  std::filesystem::path with_weights() const {
    if (find("model.safetensors")) return path();
    CheckpointOptions pinned = options_;
    if (!folder_.revision.empty()) pinned.revision = folder_.revision;
    pinned.local_files_only = !folder_.is_online;
    return find_checkpoint(name_, pinned, CheckpointFiles::all).path;
  }

  // Says that it has all that it needs, so that a run without the hub takes this commit.
  void mark_whole() const { record_checkpoint(name_, options_, folder_); }

 private:
  std::string name_;
  CheckpointOptions options_;
  CheckpointFolder folder_;
};

}  // namespace ratoon
