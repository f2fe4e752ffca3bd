#include "checkpoint/tensor_index.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "checkpoint/shard_index.h"
#include "core/error.h"

namespace ratoon {

void FileTensor::refuse(std::string_view fault) const {
  fail("{}: tensor \"{}\" {}", file->name(), name, fault);
}

void FileTensor::check_shape(const std::vector<std::int64_t>& implied, std::string_view by) const {
  if (shape == implied) return;
  refuse(fmt::format("has shape [{}], but {} [{}]", fmt::join(shape, ", "), by, fmt::join(implied, ", ")));
}

int FileTensor::length(std::size_t axis, std::size_t axes) const {
  if (shape.size() != axes || std::ranges::min(shape) < 1 || std::ranges::max(shape) > 1 << 20)
    refuse(fmt::format("must have {} axes, each of 1 to 2^20", axes));
  return static_cast<int>(shape[axis]);
}

DType FileTensor::float_type() const {
  if (!type) refuse(fmt::format("is {}, but must be BF16, F16 or F32", format));
  return *type;
}

OwnedTensor FileTensor::read(const std::vector<std::int64_t>& implied) const {
  const DType stored = float_type();
  check_shape(implied);
  const std::int64_t cols = shape.empty() ? 1 : shape.back();
  std::int64_t rows = 1;
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) rows *= shape[axis];
  if (std::max(rows, cols) > std::numeric_limits<int>::max())
    refuse(fmt::format("is {} by {}, but neither may reach 2^31", rows, cols));
  const Buffer memory = map();
  return {{memory.get(), stored, static_cast<int>(rows), static_cast<int>(cols)}, memory};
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
