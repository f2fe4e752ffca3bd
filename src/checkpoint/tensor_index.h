#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/safetensors_header.h"
#include "core/tensor.h"

namespace ratoon {

// A tensor, with the file that holds it.
struct FileTensor : StoredTensor {
  std::shared_ptr<const OpenFile> file;

  // Throws the InputError "FILE: tensor NAME `fault`".
  [[noreturn]] void refuse(std::string_view fault) const;
  void check_shape(const std::vector<std::int64_t>& implied,
                   std::string_view by = "config.json implies") const;
  // For a model that takes a size from its weights. Refuses another number of axes, and any absurd one.
  int length(std::size_t axis, std::size_t axes) const;
  // Refuses a tensor that is not BF16, F16 or F32.
  DType float_type() const;
  // As Weights::read.
  OwnedTensor read(const std::vector<std::int64_t>& implied) const;
  Buffer map() const { return file->map(offset, bytes); }
};

// The tensors of some safetensors files, by name.
class TensorIndex {
 public:
  // `listing` is the file to blame for a missing tensor.
  explicit TensorIndex(const std::filesystem::path& listing) : listing_(listing.string()) {}

  // Adds the tensors of a file that start with `prefix`. It must hold the `promised` ones.
  void add(const std::filesystem::path& path, const std::vector<std::string>& promised,
           std::string_view prefix = "");

  bool empty() const { return tensors_.empty(); }
  bool has(const std::string& name) const { return tensors_.contains(name); }
  // A missing tensor is an InputError.
  const FileTensor& at(const std::string& name) const;
  std::vector<const FileTensor*> starting_with(const std::string& prefix) const;

 private:
  std::string listing_;
  std::map<std::string, FileTensor> tensors_;
};

}  // namespace ratoon
