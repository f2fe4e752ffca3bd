#include "checkpoint/safetensors.h"

#include <fmt/format.h>

#include <limits>
#include <set>
#include <unordered_map>

#include "checkpoint/safetensors_header.h"
#include "checkpoint/shard_index.h"
#include "core/error.h"

namespace ratoon {
namespace {

namespace fs = std::filesystem;
using Shape = std::vector<std::int64_t>;

class Safetensors final : public Weights {
 public:
  // `listing` is the file to blame for a missing tensor.
  explicit Safetensors(const fs::path& listing) : listing_(listing.string()) {}

  // Adds the tensors of a file that start with `prefix`. It must hold the `promised` ones.
  void add(const fs::path& path, const std::vector<std::string>& promised, std::string_view prefix = "") {
    const auto file = std::make_shared<OpenFile>(OpenFile::for_reading(path));
    for (const StoredTensor& tensor : read_safetensors_header(*file)) {
      if (!tensor.name.starts_with(prefix)) continue;
      const auto [entry, is_new] = entries_.emplace(tensor.name, Entry{file, tensor});
      if (!is_new) {
        fail("{}: tensor \"{}\" is also in {}; the shards are from different checkpoints", file->name(),
             tensor.name, entry->second.file->name());
      }
    }
    for (const std::string& name : promised) {
      if (!has(name) || entries_.at(name).file != file) {
        fail("{}: tensor \"{}\" is missing, though {} puts it there", file->name(), name, kIndexFile);
      }
    }
  }

  bool empty() const { return entries_.empty(); }
  bool has(const std::string& name) const override { return entries_.contains(name); }

  DType check(const std::string& name, const Shape& shape) const override {
    if (!has(name)) fail("{}: tensor \"{}\" is missing, but the model needs it", listing_, name);
    const auto& [file, tensor] = entries_.at(name);
    if (!tensor.type) {
      fail("{}: tensor \"{}\" is {}, but must be BF16, F16 or F32; use the checkpoint that is not quantised",
           file->name(), name, tensor.format);
    }
    if (tensor.shape != shape) {
      fail("{}: tensor \"{}\" has shape [{}], but config.json implies [{}]", file->name(), name,
           fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
    }
    return *tensor.type;
  }

  OwnedTensor read(const std::string& name, const Shape& shape) const override {
    const DType type = check(name, shape);
    const auto& [file, tensor] = entries_.at(name);
    const std::int64_t cols = shape.empty() ? 1 : shape.back();
    std::int64_t rows = 1;
    for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) rows *= shape[axis];
    if (std::max(rows, cols) > std::numeric_limits<int>::max()) {
      fail("{}: tensor \"{}\" is {} by {}, but neither may reach 2^31", file->name(), name, rows, cols);
    }
    const Buffer memory = file->map(tensor.offset, tensor.bytes);
    return {{memory.get(), type, static_cast<int>(rows), static_cast<int>(cols)}, memory};
  }

 private:
  struct Entry {
    std::shared_ptr<const OpenFile> file;
    StoredTensor tensor;
  };

  std::string listing_;
  std::unordered_map<std::string, Entry> entries_;
};

// A broken link counts, so that opening it can say what is wrong.
bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

// Explains a folder without usable weights by what it holds instead.
[[noreturn]] void fail_without_weights(const fs::path& folder) {
  std::error_code error;
  std::set<fs::path> names;
  for (const auto& entry : fs::directory_iterator(folder, error)) names.insert(entry.path().filename());
  if (error) fail("{}: cannot be read as a folder: {}", folder.string(), error.message());

  const auto explain = [&](std::string_view extension, std::string_view advice) {
    for (const fs::path& name : names) {
      if (name.extension() != extension || name == "training_args.bin") continue;
      fail("{}: has no {} or {}, only {}; {}", folder.string(), kWeightsFile, kIndexFile, name.string(),
           advice);
    }
  };
  if (names.contains("adapter_config.json")) {
    fail("{}: is an adapter, not a whole model; merge it into its base model and save that", folder.string());
  }
  explain(".safetensors", "shards need their index, and a single file must be named model.safetensors");
  for (const char* pickled : {".bin", ".pt", ".pth"}) {
    explain(pickled,
            "pickled weights can run code and are never loaded: load the model with Transformers and call "
            "save_pretrained(), which writes safetensors");
  }
  explain(".gguf", "GGUF is not supported: use the safetensors checkpoint that it was made from");
  fail("{}: has no weights: expected {} or {}", folder.string(), kWeightsFile, kIndexFile);
}

}  // namespace

std::unique_ptr<Weights> open_safetensors(const fs::path& folder) {
  if (is_present(folder / kWeightsFile)) {
    auto weights = std::make_unique<Safetensors>(folder / kWeightsFile);
    weights->add(folder / kWeightsFile, {});
    return weights;
  }
  const fs::path index = folder / kIndexFile;
  if (!is_present(index)) fail_without_weights(folder);

  auto weights = std::make_unique<Safetensors>(index);
  for (const auto& [shard, tensors] : read_shard_index(index)) {
    if (!is_present(folder / shard)) {
      fail("{}: lists the shard {}, which is missing; download or copy it too", index.string(), shard);
    }
    weights->add(folder / shard, tensors);
  }
  return weights;
}

std::unique_ptr<Weights> open_tensors(std::span<const fs::path> files, std::string_view prefix) {
  if (files.empty()) return nullptr;
  auto weights = std::make_unique<Safetensors>(files.front());
  for (const fs::path& file : files) weights->add(file, {}, prefix);
  return weights->empty() ? nullptr : std::move(weights);
}

}  // namespace ratoon
