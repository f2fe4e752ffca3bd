#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/hub/remote.h"
#include "checkpoint/hub/settings.h"

namespace ratoon::hub {

// One model's part of the cache that huggingface_hub also uses:
//
//   models--OWNER--NAME/refs/REVISION           holds the commit last seen for a branch or tag
//                       snapshots/COMMIT/FILE   a link to a blob
//                       blobs/ETAG              the bytes; ETAG.incomplete until they are verified
//                       .no_exist/COMMIT/FILE   records that the commit has no such file
//   .locks/models--OWNER--NAME/ETAG.lock        held by the process that is downloading that blob
class Cache {
 public:
  Cache(const std::string& model, const Settings& settings);

  std::filesystem::path snapshot(const std::string& commit) const;

  std::optional<std::string> commit_of(const std::string& revision) const;
  void record_commit(const std::string& revision, const std::string& commit) const;

  bool has(const std::string& commit, const std::string& name) const;
  bool known_absent(const std::string& commit, const std::string& name) const;
  void record_absent(const std::string& commit, const std::string& name) const;

  // Puts a file into its snapshot, whole or not at all. Other processes may do the same at the same time.
  void add(const RemoteFile& file, Remote& remote) const;

 private:
  std::filesystem::path root_;
  std::filesystem::path locks_;
  bool progress_;
};

}  // namespace ratoon::hub
