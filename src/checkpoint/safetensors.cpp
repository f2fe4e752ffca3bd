#include "checkpoint/safetensors.h"

#include <fmt/format.h>

#include <set>
#include <utility>

#include "checkpoint/shard_index.h"
#include "checkpoint/stored_matrix.h"
#include "core/error.h"

namespace ratoon {
namespace {

namespace fs = std::filesystem;
using Shape = std::vector<std::int64_t>;

class Safetensors final : public Weights {
 public:
  Safetensors(TensorIndex index, Quantisation quantisation)
      : index_(std::move(index)), quantisation_(std::move(quantisation)) {}

  bool has(const std::string& name) const override { return index_.has(name); }

  DType check(const std::string& name, const Shape& shape) const override {
    const FileTensor& tensor = index_.at(name);
    const DType type = tensor.float_type();
    tensor.check_shape(shape);
    return type;
  }

  OwnedTensor read(const std::string& name, const Shape& shape) const override {
    return index_.at(name).read(shape);
  }

  bool has_matrix(const std::string& module) const override { return StoredMatrix::exists(index_, module); }
  WeightFormat check_matrix(const std::string& module, int outputs, int inputs) const override {
    return matrix(module, outputs, inputs).format();
  }
  HostMatrix read_matrix(const std::string& module, int outputs, int inputs) const override {
    return matrix(module, outputs, inputs).read();
  }

 private:
  StoredMatrix matrix(const std::string& module, int outputs, int inputs) const {
    return {index_, module, outputs, inputs, quantisation_.scheme_of(module)};
  }

  TensorIndex index_;
  Quantisation quantisation_;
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
  refuse_adapter(folder);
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

void refuse_adapter(const fs::path& folder) {
  if (!is_present(folder / "adapter_config.json")) return;
  if (!is_present(folder / kWeightsFile) && !is_present(folder / kIndexFile))
    fail("{}: is an adapter, not a whole model; merge it into its base model and save that", folder.string());
  if (is_present(folder / "adapter_model.safetensors") || is_present(folder / "adapter_model.bin")) {
    fail(
        "{}: has both whole weights and an adapter; merge it into them and save that, or move it away if it "
        "is merged already",
        folder.string());
  }
}

TensorIndex index_safetensors(const fs::path& folder) {
  if (is_present(folder / kWeightsFile)) {
    TensorIndex index(folder / kWeightsFile);
    index.add(folder / kWeightsFile, {});
    return index;
  }
  const fs::path listing = folder / kIndexFile;
  if (!is_present(listing)) fail_without_weights(folder);

  TensorIndex index(listing);
  for (const auto& [shard, tensors] : read_shard_index(listing)) {
    if (!is_present(folder / shard)) {
      fail("{}: lists the shard {}, which is missing; download or copy it too", listing.string(), shard);
    }
    index.add(folder / shard, tensors);
  }
  return index;
}

std::unique_ptr<Weights> open_safetensors(const fs::path& folder) {
  TensorIndex index = index_safetensors(folder);
  return std::make_unique<Safetensors>(std::move(index), Quantisation::read(folder));
}

std::unique_ptr<Weights> open_tensors(std::span<const fs::path> files, std::string_view prefix) {
  if (files.empty()) return nullptr;
  TensorIndex index(files.front());
  for (const fs::path& file : files) index.add(file, {}, prefix);
  return index.empty() ? nullptr : std::make_unique<Safetensors>(std::move(index), Quantisation());
}

}  // namespace ratoon
