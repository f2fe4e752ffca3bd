#pragma once

#include <span>
#include <string>
#include <vector>

#include "checkpoint/weights.h"
#include "device/ops.h"

namespace ratoon {

struct Quantising {
  Encoding encoding = Encoding::plain;  // which leaves each matrix as it is stored
  bool exact_activations = false;
};

// Puts a model's parameters and activations on a device. A model is built twice: first as a rehearsal, which
// checks every tensor and adds up the bytes but reads and allocates nothing.
class Loader {
 public:
  enum class Mode { rehearse, load };

  // A checkpoint's module, such as "model.layers.0.mlp.up_proj".
  struct Part {
    std::string name;
    int outputs = 0;
    // If positive, the module has twice the outputs, in blocks of this many, and every other one is taken.
    int block = 0;
    int first_block = 0;
    // Outranks how it is stored, and what the rest of the model is quantised to.
    std::optional<Encoding> encoding;
  };

  Loader(Device& device, const Weights& weights, Quantising quantising, Mode mode)
      : device_(device), weights_(weights), quantising_(quantising), mode_(mode) {}

  Matrix matrix(const Part& part, int inputs, bool bias = false) { return stack({part}, inputs, bias)[0]; }
  // One that is too small for fewer bits to save any time.
  Matrix small_matrix(const std::string& name, int outputs, int inputs, bool bias = true) {
    return matrix({.name = name, .outputs = outputs, .encoding = Encoding::plain}, inputs, bias);
  }
  // A module stored unquantised with a bias, followed by zeros up to `all_outputs` and `all_inputs`.
  Matrix padded_matrix(const Part& part, int inputs, int all_outputs, int all_inputs);
  // Modules that read the same input, joined so that as few products as can be serve them all.
  Stack stack(const std::vector<Part>& parts, int inputs, bool bias = false);
  // What `part` would be kept as.
  WeightFormat format_of(const Part& part, int inputs) const;
  // A tensor plus `offset`, as a float32 row.
  OwnedTensor vector(const std::string& name, int size, float offset = 0) {
    return flattened(name, {size}, offset);
  }
  OwnedTensor flattened(const std::string& name, const std::vector<std::int64_t>& shape, float offset = 0);
  OwnedTensor constant(std::span<const float> values) {
    return table(values, static_cast<int>(values.size()), DType::float32);
  }

  // For a tensor that is rearranged or worked with before it goes to the device. A rehearsal gets zeros.
  std::vector<float> values(const std::string& name, const std::vector<std::int64_t>& shape) const;
  // A module with a bias on rows that are known at load, so that its weights need not stay.
  std::vector<float> applied(const std::string& module, int outputs, int inputs,
                             std::span<const float> rows) const;
  // Of the activation type, unless another is given.
  OwnedTensor table(std::span<const float> values, int cols, std::optional<DType> type = {});
  Matrix matrix_of(std::vector<float> weights, std::span<const float> bias);

  // Of the activation type, unless another is given.
  OwnedTensor scratch(int rows, int cols, std::optional<DType> type = {});

  // For an Operand's codes; none if no product could take them.
  OwnedTensor code_room(int rows, int cols);

  bool has(const std::string& name) const { return weights_.has(name); }
  bool has_matrix(const std::string& module) const { return weights_.has_matrix(module); }
  // For a tensor that would change the answers, were the config to mention it.
  void require_absent(const std::string& name) const;
  // Whether the checkpoint has a matrix `module` that is no copy of `original`.
  bool differs(const Part& module, const Part& original, int inputs) const;

  // These two leave out the parts that name their encoding: embeddings, copies and the like.
  const std::set<std::string>& quantised() const { return quantised_; }
  std::size_t matrix_elements() const { return matrix_elements_; }
  std::size_t weight_bytes() const { return weight_bytes_; }
  std::size_t scratch_bytes() const { return scratch_bytes_; }

 private:
  void count(const Part& part, int inputs, const WeightFormat& format);
  Matrix empty_matrix(int outputs, int inputs, const WeightFormat& format);
  Matrix joined(std::span<const Part> parts, int inputs, const WeightFormat& format, bool bias);
  void fill(const HostMatrix& host, int first_output, const Matrix& matrix);
  OwnedTensor allocate(DType type, int rows, int cols, std::size_t& total);
  void fill(const OwnedTensor& stored, float offset, const Tensor& row);

  Device& device_;
  const Weights& weights_;
  Quantising quantising_;
  Mode mode_;
  std::set<std::string> quantised_;
  std::size_t matrix_elements_ = 0;
  std::size_t weight_bytes_ = 0;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace ratoon
