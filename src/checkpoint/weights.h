#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace ratoon {

// Where a model's parameters come from: a checkpoint's files, or a seed.
class Weights {
 public:
  virtual ~Weights() = default;

  virtual bool has(const std::string& name) const = 0;

  // The element type of a tensor, without reading it. A missing tensor or another shape is an InputError.
  virtual DType check(const std::string& name, const std::vector<std::int64_t>& shape) const = 0;

  // The tensor in host memory, read-only and perhaps unaligned, with its last axis as the columns. Its
  // memory goes back to the system with the last copy, so loading holds few tensors twice.
  virtual OwnedTensor read(const std::string& name, const std::vector<std::int64_t>& shape) const = 0;
};

}  // namespace ratoon
