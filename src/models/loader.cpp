#include "models/loader.h"

#include <cstring>

#include "core/convert.h"

namespace ratoon {

OwnedTensor Loader::allocate(DType type, int rows, int cols, std::size_t& total) {
  const Tensor shape{nullptr, type, rows, cols};
  total += shape.bytes();
  return mode_ == Mode::load ? device_.allocate_tensor(type, rows, cols) : OwnedTensor{shape, {}};
}

void Loader::fill(const std::string& name, const Tensor& row) {
  const OwnedTensor stored = weights_.read(name, {row.cols});
  std::vector<std::byte> converted(row.bytes());
  convert(stored.data, stored.type, converted.data(), row.type, row.cols);
  device_.upload(converted.data(), row.data, row.bytes());
}

Matrix Loader::matrix(const std::vector<Part>& parts, int inputs, bool bias) {
  std::optional<DType> stored;
  int outputs = 0;
  for (const Part& part : parts) {
    const DType type = weights_.check(part.name + ".weight", {part.outputs, inputs});
    stored = stored.value_or(type) == type ? type : DType::float32;
    if (bias) weights_.check(part.name + ".bias", {part.outputs});
    outputs += part.outputs;
  }
  weight_bytes_ += device_.matrix_bytes(outputs, inputs, *stored);
  Matrix matrix = mode_ == Mode::load ? device_.allocate_matrix(outputs, inputs, *stored)
                                      : Matrix{{}, *stored, outputs, inputs};
  if (bias) matrix.bias = allocate(device_.dtype(), 1, outputs, weight_bytes_);
  if (mode_ == Mode::rehearse) return matrix;

  int first = 0;
  for (const Part& part : parts) {
    device_.fill_matrix(weights_.read(part.name + ".weight", {part.outputs, inputs}), first, matrix);
    if (bias) fill(part.name + ".bias", matrix.bias.slice_cols(first, part.outputs));
    first += part.outputs;
  }
  return matrix;
}

OwnedTensor Loader::vector(const std::string& module, int size) {
  weights_.check(module + ".weight", {size});
  OwnedTensor row = allocate(DType::float32, 1, size, weight_bytes_);
  if (mode_ == Mode::load) fill(module + ".weight", row);
  return row;
}

OwnedTensor Loader::constant(std::span<const float> values) {
  OwnedTensor row = allocate(DType::float32, 1, static_cast<int>(values.size()), weight_bytes_);
  if (mode_ == Mode::load) device_.upload(values.data(), row.data, row.bytes());
  return row;
}

OwnedTensor Loader::scratch(int rows, int cols, std::optional<DType> type) {
  return allocate(type.value_or(device_.dtype()), rows, cols, scratch_bytes_);
}

bool Loader::differs(const Part& module, const Part& original, int inputs) const {
  if (!weights_.has(module.name + ".weight")) return false;
  const OwnedTensor left = weights_.read(module.name + ".weight", {module.outputs, inputs});
  const OwnedTensor right = weights_.read(original.name + ".weight", {original.outputs, inputs});
  return left.type != right.type || std::memcmp(left.data, right.data, left.bytes()) != 0;
}

}  // namespace ratoon
