#include "models/loader.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/convert.h"
#include "core/error.h"
#include "core/interrupt.h"

namespace ratoon {

namespace {

// Kernels move so many outputs at a time.
constexpr int kAlignment = 8;

int stored_outputs(const Loader::Part& part) { return part.block > 0 ? 2 * part.outputs : part.outputs; }

bool can_join(const WeightFormat& a, const WeightFormat& b) {
  return a.encoding == b.encoding && (a.block_rows > 0) == (b.block_rows > 0) &&
         a.rounds_inputs == b.rounds_inputs;
}

}  // namespace

OwnedTensor Loader::allocate(DType type, int rows, int cols, std::size_t& total) {
  const Tensor shape{nullptr, type, rows, cols};
  total += shape.bytes();
  return mode_ == Mode::load ? device_.allocate_tensor(type, rows, cols) : OwnedTensor{shape, {}};
}

void Loader::fill(const OwnedTensor& stored, float offset, const Tensor& row) {
  std::vector<float> values(row.cols);
  convert(stored.data, stored.type, values.data(), DType::float32, row.cols);
  for (float& value : values) value += offset;
  device_.send_floats(values, row);
}

void Loader::require_absent(const std::string& name) const {
  if (has(name)) fail("config.json: describes a model without tensor \"{}\", which the weights have", name);
}

WeightFormat Loader::format_of(const Part& part, int inputs) const {
  WeightFormat format = weights_.check_matrix(part.name, stored_outputs(part), inputs);
  const bool asked = !part.encoding && quantising_.encoding != Encoding::plain;
  Encoding encoding = asked ? quantising_.encoding : part.encoding.value_or(format.encoding);
  if (inputs % kGroup != 0) encoding = Encoding::plain;
  if (encoding != format.encoding) format = {encoding};
  const bool in_bytes = encoding == Encoding::fp8 || encoding == Encoding::int8;
  // A checkpoint with blocks of scales was made for activations in blocks too, which are finer than ours.
  const bool declared = format.rounds_inputs && format.block_rows == 0;
  format.rounds_inputs = in_bytes && (asked || declared) && !quantising_.exact_activations;
  return format;
}

Stack Loader::stack(const std::vector<Part>& parts, int inputs, bool bias) {
  // The parts of each matrix, and its format.
  std::vector<std::pair<std::span<const Part>, WeightFormat>> runs;
  bool aligned = true;
  for (int before = 0, in_run = 0; const Part& part : parts) {
    const WeightFormat own = format_of(part, inputs);
    if (runs.empty() || !can_join(runs.back().second, own)) {
      runs.emplace_back(std::span(&part, 0), own);
      aligned = aligned && before % kAlignment == 0;
      in_run = 0;
    }
    auto& [run, format] = runs.back();
    run = {run.data(), run.size() + 1};
    if (format.type != own.type) format.type = DType::float32;
    // A part that starts inside a block of scales makes the blocks lower.
    if (own.block_rows > 0)
      format.block_rows = std::gcd(std::gcd(format.block_rows, own.block_rows), std::gcd(in_run, part.block));
    aligned = aligned && format.block_rows % kAlignment == 0;
    before += part.outputs;
    in_run += part.outputs;
  }
  if (!aligned) runs = {{parts, {}}};

  Stack stack;
  stack.reserve(runs.size());
  for (const auto& [run, format] : runs) stack.push_back(joined(run, inputs, format, bias));
  return stack;
}

void Loader::count(const Part& part, int inputs, const WeightFormat& format) {
  if (part.encoding) return;
  if (!format.is_plain()) quantised_.insert(name_of(format.encoding));
  matrix_elements_ += static_cast<std::size_t>(part.outputs) * inputs;
}

Matrix Loader::empty_matrix(int outputs, int inputs, const WeightFormat& format) {
  weight_bytes_ += device_.matrix_bytes(outputs, inputs, format);
  return mode_ == Mode::load ? device_.allocate_matrix(outputs, inputs, format)
                             : Matrix{{}, format, outputs, inputs};
}

Matrix Loader::padded_matrix(const Part& part, int inputs, int all_outputs, int all_inputs) {
  if (all_outputs == part.outputs && all_inputs == inputs) return matrix(part, inputs, true);
  const WeightFormat format = format_of(part, inputs);
  count(part, inputs, format);
  Matrix matrix = empty_matrix(all_outputs, all_inputs, format);
  std::vector<float> bias = values(part.name + ".bias", {part.outputs});
  bias.resize(all_outputs);
  matrix.bias = table(bias, all_outputs);
  if (mode_ == Mode::rehearse) return matrix;

  const OwnedTensor stored = weights_.read(part.name + ".weight", {part.outputs, inputs});
  std::vector<std::byte> bytes(size_of(stored.type) * all_outputs * all_inputs);
  const Tensor padded{bytes.data(), stored.type, all_outputs, all_inputs};
  for (int row = 0; row < stored.rows; ++row) std::memcpy(padded.at(row), stored.at(row), stored.row_bytes());
  device_.fill_matrix(padded, 0, matrix);
  return matrix;
}

Matrix Loader::joined(std::span<const Part> parts, int inputs, const WeightFormat& format, bool bias) {
  int outputs = 0;
  for (const Part& part : parts) {
    if (bias) weights_.check(part.name + ".bias", {part.outputs});
    if (!bias) require_absent(part.name + ".bias");
    count(part, inputs, format);
    outputs += part.outputs;
  }
  Matrix matrix = empty_matrix(outputs, inputs, format);
  if (bias) matrix.bias = allocate(device_.dtype(), 1, outputs, weight_bytes_);
  if (mode_ == Mode::rehearse) return matrix;

  for (int first = 0; const Part& part : parts) {
    check_interrupt();
    const HostMatrix host = weights_.read_matrix(part.name, stored_outputs(part), inputs);
    const int block = part.block > 0 ? part.block : part.outputs;
    for (int row = 0; row < part.outputs; row += block)
      fill(host.slice_rows(2 * row + part.first_block * block, block), first + row, matrix);
    if (bias)
      fill(weights_.read(part.name + ".bias", {part.outputs}), 0,
           matrix.bias.slice_cols(first, part.outputs));
    first += part.outputs;
  }
  return matrix;
}

void Loader::fill(const HostMatrix& host, int first_output, const Matrix& matrix) {
  if (host.format.is_plain() || host.format.encoding == matrix.format.encoding)
    return device_.fill_matrix(host, first_output, matrix);
  // One encoding becomes another through the numbers that it stands for.
  constexpr int kRowsAtOnce = 256;
  std::vector<float> values(static_cast<std::size_t>(kRowsAtOnce) * host.cols);
  for (int first = 0; first < host.rows; first += kRowsAtOnce) {
    const Tensor some{values.data(), DType::float32, std::min(kRowsAtOnce, host.rows - first), host.cols};
    for (int row = 0; row < some.rows; ++row) host.decode(first + row, static_cast<float*>(some.at(row)));
    device_.fill_matrix(some, first_output + first, matrix);
  }
}

OwnedTensor Loader::flattened(const std::string& name, const std::vector<std::int64_t>& shape, float offset) {
  weights_.check(name, shape);
  int size = 1;
  for (const std::int64_t axis : shape) size *= static_cast<int>(axis);
  OwnedTensor row = allocate(DType::float32, 1, size, weight_bytes_);
  if (mode_ == Mode::load) fill(weights_.read(name, shape), offset, row);
  return row;
}

std::vector<float> Loader::values(const std::string& name, const std::vector<std::int64_t>& shape) const {
  weights_.check(name, shape);
  std::vector<float> all(std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies()));
  if (mode_ == Mode::rehearse) return all;
  check_interrupt();
  const OwnedTensor stored = weights_.read(name, shape);
  for (std::size_t row = 0; row < all.size() / stored.cols; ++row)
    convert(stored.at(static_cast<std::int64_t>(row)), stored.type, &all[row * stored.cols], DType::float32,
            stored.cols);
  return all;
}

std::vector<float> Loader::applied(const std::string& module, int outputs, int inputs,
                                   std::span<const float> rows) const {
  const std::vector<float> weights = values(module + ".weight", {outputs, inputs});
  const std::vector<float> bias = values(module + ".bias", {outputs});
  std::vector<float> results(rows.size() / inputs * outputs);
  for (std::size_t i = 0; i < results.size() && mode_ == Mode::load; ++i) {
    const float* row = &rows[i / outputs * inputs];
    results[i] = std::transform_reduce(row, row + inputs, &weights[i % outputs * inputs], bias[i % outputs]);
  }
  return results;
}

OwnedTensor Loader::table(std::span<const float> values, int cols, std::optional<DType> type) {
  const int rows = cols > 0 ? static_cast<int>(values.size() / cols) : 1;
  OwnedTensor made = allocate(type.value_or(device_.dtype()), rows, cols, weight_bytes_);
  if (mode_ == Mode::load) device_.send_floats(values, made);
  return made;
}

Matrix Loader::matrix_of(std::vector<float> weights, std::span<const float> bias) {
  const int outputs = static_cast<int>(bias.size());
  const int inputs = static_cast<int>(weights.size() / outputs);
  Matrix matrix = empty_matrix(outputs, inputs, {.type = DType::float32});
  matrix.bias = table(bias, outputs);
  if (mode_ == Mode::load)
    device_.fill_matrix(Tensor{weights.data(), DType::float32, outputs, inputs}, 0, matrix);
  return matrix;
}

OwnedTensor Loader::code_room(int rows, int cols) {
  const bool may_be_fp8 = quantising_.encoding == Encoding::plain || quantising_.encoding == Encoding::fp8;
  const Matrix reader{
      {},
      {.encoding = Encoding::fp8, .rounds_inputs = may_be_fp8 && !quantising_.exact_activations},
      1 << 30,  // the largest, since a small matrix may need no codes
      kGroup};
  if (!device_.takes_codes(reader, rows)) return {};
  return scratch(rows, static_cast<int>(ceil_div(Operand::code_bytes(1, cols), sizeof(float))),
                 DType::float32);
}

OwnedTensor Loader::scratch(int rows, int cols, std::optional<DType> type) {
  return allocate(type.value_or(device_.dtype()), rows, cols, scratch_bytes_);
}

bool Loader::differs(const Part& module, const Part& original, int inputs) const {
  if (!has_matrix(module.name)) return false;
  for (const Part& part : {module, original}) {
    if (!weights_.check_matrix(part.name, part.outputs, inputs).is_plain()) return true;
  }
  const OwnedTensor left = weights_.read(module.name + ".weight", {module.outputs, inputs});
  const OwnedTensor right = weights_.read(original.name + ".weight", {original.outputs, inputs});
  return left.type != right.type || std::memcmp(left.data, right.data, left.bytes()) != 0;
}

}  // namespace ratoon
