#include "checkpoint/tensor_index.h"

#include <fmt/format.h>

#include "checkpoint/shard_index.h"
#include "core/error.h"

namespace ratoon {

void FileTensor::refuse(std::string_view fault) const {
  fail("{}: tensor \"{}\" {}", file->name(), name, fault);
}

void FileTensor::check_shape(const std::vector<std::int64_t>& implied) const {
  if (shape == implied) return;
  refuse(fmt::format("has shape [{}], but config.json implies [{}]", fmt::join(shape, ", "),
                     fmt::join(implied, ", ")));
}

DType FileTensor::float_type() const {
  if (!type) refuse(fmt::format("is {}, but must be BF16, F16 or F32", format));
  return *type;
}

void TensorIndex::add(const std::filesystem::path& path, const std::vector<std::string>& promised,
                      std::string_view prefix) {
  const auto file = std::make_shared<OpenFile>(OpenFile::for_reading(path));
  for (const StoredTensor& tensor : read_safetensors_header(*file)) {
    if (!tensor.name.starts_with(prefix)) continue;
    const auto [entry, is_new] = tensors_.emplace(tensor.name, FileTensor{tensor, file});
    if (!is_new) {
      fail("{}: tensor \"{}\" is also in {}; the shards are from different checkpoints", file->name(),
           tensor.name, entry->second.file->name());
    }
  }
  for (const std::string& name : promised) {
    if (!has(name) || at(name).file != file) {
      fail("{}: tensor \"{}\" is missing, though {} puts it there", file->name(), name, kIndexFile);
    }
  }
}

const FileTensor& TensorIndex::at(const std::string& name) const {
  if (!has(name)) fail("{}: tensor \"{}\" is missing, but the model needs it", listing_, name);
  return tensors_.at(name);
}

std::vector<const FileTensor*> TensorIndex::starting_with(const std::string& prefix) const {
  std::vector<const FileTensor*> found;
  for (auto it = tensors_.lower_bound(prefix); it != tensors_.end() && it->first.starts_with(prefix); ++it)
    found.push_back(&it->second);
  return found;
}

}  // namespace ratoon
