#include "checkpoint/hub.h"

#include <array>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/progress.h"
#include "checkpoint/hub/remote.h"
#include "checkpoint/hub/settings.h"
#include "checkpoint/shard_index.h"
#include "core/error.h"

namespace ratoon {
namespace {

namespace fs = std::filesystem;
using hub::Effort;

constexpr const char* kConfigFile = "config.json";
constexpr const char* kTokenizerFile = "tokenizer.json";
// These are fetched before the tokenizer, so that an interrupted run never leaves a model that seems whole.
constexpr std::array kOptionalFiles = {"hf_quant_config.json",  "generation_config.json",
                                       "tokenizer_config.json", "special_tokens_map.json",
                                       "chat_template.jinja",   "chat_template.json"};

// OWNER/NAME, by the hub's rules.
bool is_model_id(std::string_view text) {
  const auto is_name = [](std::string_view name) {
    return !name.empty() && !name.starts_with('.') && !name.ends_with('.') &&
           name.find('/') == std::string::npos && name.find('~') == std::string::npos &&
           hub::escape_path(name) == name;
  };
  const std::size_t slash = text.find('/');
  return slash != std::string::npos && is_name(text.substr(0, slash)) && is_name(text.substr(slash + 1));
}

// A revision becomes a path in the cache, which it must not leave.
void check_revision(const std::string& revision) {
  if (revision.starts_with('/') || revision.find("..") != std::string::npos) {
    fail("revision \"{}\" is not the name of a branch, a tag or a commit", revision);
  }
}

// A revision of a model on the hub, and as much of it as the cache has.
class HubModel {
 public:
  HubModel(std::string id, std::string revision, CheckpointFiles files, const hub::Settings& settings)
      : id_(std::move(id)),
        revision_(std::move(revision)),
        files_(files),
        cache_(id_, settings),
        remote_(id_, settings) {}

  // The first thing that the model cannot run without and the cache lacks.
  std::optional<std::string> gap_in_cache() const {
    const auto commit = cache_.commit_of(revision_);
    if (!commit || !cache_.has(*commit, kConfigFile)) return "revision " + revision_;
    std::vector<std::string> needed;
    if (files_ != CheckpointFiles::config && !cache_.known_absent(*commit, kTokenizerFile))
      needed.emplace_back(kTokenizerFile);
    if (files_ == CheckpointFiles::all) {
      for (const std::string& name : weight_files(*commit)) needed.push_back(name);
    }
    for (const std::string& name : needed) {
      if (!cache_.has(*commit, name)) return name;
    }
    return std::nullopt;
  }

  CheckpointFolder cached() const {
    const std::string commit = cache_.commit_of(revision_).value();
    return {cache_.snapshot(commit), commit};
  }

  // Brings the cache up to date. A commit that it already holds costs no request.
  CheckpointFolder fetch(Effort effort) {
    const auto known = cache_.commit_of(revision_);
    const bool pinned = known == revision_ && cache_.has(revision_, kConfigFile);
    const std::string commit = pinned ? revision_ : fetch_config(effort);
    if (commit != known) effort = Effort::insist;
    if (files_ == CheckpointFiles::config) {
      // A branch that has moved keeps its whole copy until the new commit is one.
      if (!known) cache_.record_commit(revision_, commit);
      return {cache_.snapshot(commit), commit, true};
    }

    for (const char* name : kOptionalFiles) fetch_if_present(commit, name, effort);
    fetch_if_present(commit, kTokenizerFile, effort);
    if (files_ == CheckpointFiles::all) fetch_weights(commit);
    cache_.record_commit(revision_, commit);
    return {cache_.snapshot(commit), commit, true};
  }

  bool fetch_if_present(const std::string& commit, const std::string& name, Effort effort = Effort::insist) {
    if (cache_.has(commit, name)) return true;
    if (cache_.known_absent(commit, name)) return false;
    const auto file = remote_.describe(commit, name, effort);
    if (file) {
      cache_.add(*file, remote_);
    } else {
      cache_.record_absent(commit, name);
    }
    return file.has_value();
  }

 private:
  // The files that hold the weights, as far as the cache can tell.
  std::vector<std::string> weight_files(const std::string& commit) const {
    if (cache_.has(commit, kWeightsFile) || !cache_.has(commit, kIndexFile)) return {kWeightsFile};
    std::vector<std::string> shards;
    for (const auto& shard : read_shard_index(cache_.snapshot(commit) / kIndexFile))
      shards.push_back(shard.first);
    return shards;
  }

  // Returns the commit that the revision stands for.
  std::string fetch_config(Effort effort) {
    const auto config = remote_.describe(revision_, kConfigFile, effort);
    if (!config) {
      fail("{}: revision {} has no {}; name a Transformers checkpoint, not a GGUF or an adapter", id_,
           revision_, kConfigFile);
    }
    if (!cache_.has(config->commit, kConfigFile)) cache_.add(*config, remote_);
    return config->commit;
  }

  void fetch_weights(const std::string& commit) {
    if (!cache_.has(commit, kIndexFile) && !fetch_if_present(commit, kWeightsFile) &&
        !fetch_if_present(commit, kIndexFile)) {
      fail(
          "{}: has no {} or {}; other formats (.bin, GGUF, ONNX) are not loaded, so name a checkpoint with "
          "safetensors weights",
          id_, kWeightsFile, kIndexFile);
    }
    for (const std::string& name : weight_files(commit)) {
      if (!fetch_if_present(commit, name))
        fail("{}: {} lists {}, which the hub does not have", id_, kIndexFile, name);
    }
  }

  std::string id_;
  std::string revision_;
  CheckpointFiles files_;
  hub::Cache cache_;
  hub::Remote remote_;
};

CheckpointFolder find_on_hub(const std::string& id, const CheckpointOptions& options, CheckpointFiles files) {
  const std::string revision = options.revision.empty() ? "main" : options.revision;
  check_revision(revision);
  hub::Settings settings = hub::Settings::from_environment();
  settings.progress = settings.progress && options.progress;

  HubModel model(id, revision, files, settings);
  const auto gap = model.gap_in_cache();
  if (options.local_files_only || settings.offline) {
    if (!gap) return model.cached();
    fail("{}: no such folder, and {} is not in the cache at {}; to download it, run once without {}", id,
         *gap, settings.cache.string(), options.local_files_only ? "--local-files-only" : "HF_HUB_OFFLINE");
  }

  if (!gap) {
    try {
      return model.fetch(Effort::glance);
    } catch (const Error& error) {
      if (settings.progress) hub::tell(fmt::format("Using the cached copy of {}: {}", id, error.what()));
      return model.cached();
    }
  }
  try {
    return model.fetch(Effort::insist);
  } catch (const hub::NetworkError& error) {
    fail<Error>("{}: no such folder, {} is not in the cache, and the hub cannot be reached: {}", id, *gap,
                error.what());
  }
}

}  // namespace

CheckpointFolder find_checkpoint(const std::string& model, const CheckpointOptions& options,
                                 CheckpointFiles files) {
  if (model.empty()) fail("the model must be a folder or a Hugging Face id, but its name is empty");
  const fs::path path = hub::expand_home(model);
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::is_directory(status)) {
    if (options.revision.empty()) return {path};
    fail(R"({}: is a folder, which has no revision "{}"; --revision is for a Hugging Face id)", model,
         options.revision);
  }
  if (fs::exists(status))
    fail("{}: is a file; name the folder that holds {} and the weights", model, kConfigFile);
  if (is_model_id(model)) return find_on_hub(model, options, files);
  if (!fs::status_known(status)) fail("{}: cannot be read: {}", model, error.message());
  fail("{}: no such folder; a model is a folder, or a Hugging Face id of the form OWNER/NAME", model);
}

void record_checkpoint(const std::string& model, const CheckpointOptions& options,
                       const CheckpointFolder& folder) {
  if (!folder.is_online) return;
  hub::Cache(model, hub::Settings::from_environment())
      .record_commit(options.revision.empty() ? "main" : options.revision, folder.revision);
}

std::optional<fs::path> find_checkpoint_file(const std::string& model, const CheckpointOptions& options,
                                             const CheckpointFolder& folder, const std::string& name) {
  if (name.starts_with('/') || name.find("..") != std::string::npos)
    fail("{}: \"{}\" is not a file within it", model, name);
  hub::Settings settings = hub::Settings::from_environment();
  settings.progress = settings.progress && options.progress;
  if (folder.is_online)
    HubModel(model, folder.revision, CheckpointFiles::config, settings)
        .fetch_if_present(folder.revision, name);
  // A broken link counts, so that opening it can say what is wrong.
  std::error_code ignored;
  if (!fs::exists(fs::symlink_status(folder.path / name, ignored))) return std::nullopt;
  return folder.path / name;
}

}  // namespace ratoon
