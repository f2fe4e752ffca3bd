#include "models/loader.h"

#include <cstring>

#include "core/convert.h"
#include "core/error.h"

namespace ratoon {

OwnedTensor Loader::allocate(DType type, int rows, int cols, std::size_t& total) {
  const Tensor shape{nullptr, type, rows, cols};
  total += shape.bytes();
  return mode_ == Mode::load ? device_.allocate_tensor(type, rows, cols) : OwnedTensor{shape, {}};
}

void Loader::fill(const OwnedTensor& stored, float offset, const Tensor& row) {
  std::vector<float> values(row.cols);
  convert(stored.data, stored.type, values.data(), DType::float32, row.cols);
  for (float& value : values) value += offset;
  std::vector<std::byte> converted(row.bytes());
  convert(values.data(), DType::float32, converted.data(), row.type, row.cols);
  device_.upload(converted.data(), row.data, row.bytes());
}

void Loader::require_absent(const std::string& name) const {
  if (has(name)) fail("config.json: describes a model without tensor \"{}\", which the weights have", name);
}

Matrix Loader::matrix(const std::vector<Part>& parts, int inputs, bool bias) {
  const auto shape_of = [&](const Part& part) {
    return std::vector<std::int64_t>{part.block > 0 ? 2 * part.outputs : part.outputs, inputs};
  };
  std::optional<DType> stored;
  int outputs = 0;
  for (const Part& part : parts) {
    const DType type = weights_.check(part.name + ".weight", shape_of(part));
    stored = stored.value_or(type) == type ? type : DType::float32;
    if (bias) weights_.check(part.name + ".bias", {part.outputs});
    if (!bias) require_absent(part.name + ".bias");
    outputs += part.outputs;
  }
  matrix_elements_ += static_cast<std::size_t>(outputs) * inputs;
  weight_bytes_ += device_.matrix_bytes(outputs, inputs, *stored);
  Matrix matrix = mode_ == Mode::load ? device_.allocate_matrix(outputs, inputs, *stored)
                                      : Matrix{{}, *stored, outputs, inputs};
  if (bias) matrix.bias = allocate(device_.dtype(), 1, outputs, weight_bytes_);
  if (mode_ == Mode::rehearse) return matrix;

  int first = 0;
  for (const Part& part : parts) {
    const OwnedTensor host = weights_.read(part.name + ".weight", shape_of(part));
    const int block = part.block > 0 ? part.block : part.outputs;
    for (int row = 0; row < part.outputs; row += block) {
      device_.fill_matrix(host.slice_rows(2 * row + part.first_block * block, block), first + row, matrix);
    }
    if (bias)
      fill(weights_.read(part.name + ".bias", {part.outputs}), 0,
           matrix.bias.slice_cols(first, part.outputs));
    first += part.outputs;
  }
  return matrix;
}

OwnedTensor Loader::flattened(const std::string& name, const std::vector<std::int64_t>& shape, float offset) {
  weights_.check(name, shape);
  int size = 1;
  for (const std::int64_t axis : shape) size *= static_cast<int>(axis);
  OwnedTensor row = allocate(DType::float32, 1, size, weight_bytes_);
  if (mode_ == Mode::load) fill(weights_.read(name, shape), offset, row);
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
