#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "core/host_matrix.h"

namespace ratoon {

// Where a model's parameters come from: a checkpoint's files, or a seed.
class Weights {
 public:
  virtual ~Weights() = default;

  virtual bool has(const std::string& name) const = 0;

  // The element type of a tensor, without reading it. A missing tensor or another shape is an InputError.
  virtual DType check(const std::string& name, const std::vector<std::int64_t>& shape) const = 0;

  // The tensor in host memory, read-only and perhaps unaligned, with its last axis as the columns, and any
  // stride if it has two. Its memory goes back to the system with the last copy, so loading holds few tensors
  // twice.
  virtual OwnedTensor read(const std::string& name, const std::vector<std::int64_t>& shape) const = 0;

  // Throws InputError for a tensor that the model should have asked for by now.
  virtual void require_all_checked() const {}

  // Those first three, for the weights of a linear layer, which may be quantised into several tensors.
  // `module` is a name such as "model.layers.0.mlp.up_proj".
  virtual bool has_matrix(const std::string& module) const { return has(module + ".weight"); }
  virtual WeightFormat check_matrix(const std::string& module, int outputs, int inputs) const {
    return {.type = check(module + ".weight", {outputs, inputs})};
  }
  virtual HostMatrix read_matrix(const std::string& module, int outputs, int inputs) const {
    const OwnedTensor values = read(module + ".weight", {outputs, inputs});
    HostMatrix matrix(values);
    matrix.memory = {values.memory};
    return matrix;
  }
};

}  // namespace ratoon
