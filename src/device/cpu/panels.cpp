// Packing a matrix, and the operations that read single rows of it.
#include "device/cpu/panels.h"

#include <algorithm>
#include <cstring>

#include "device/cpu/cpu_device.h"
#include "device/cpu/float_row.h"

namespace ratoon::cpu {
namespace {

// Copies `count` elements of one type, `from_step` and `to_step` elements apart.
void copy_strided(const void* from, int from_step, void* to, int to_step, int count, DType type) {
  const auto copy = [&]<std::size_t Size>() {
    for (std::size_t i = 0; i < static_cast<std::size_t>(count); ++i) {
      std::memcpy(static_cast<char*>(to) + i * to_step * Size,
                  static_cast<const char*>(from) + i * from_step * Size, Size);
    }
  };
  size_of(type) == 4 ? copy.operator()<4>() : copy.operator()<2>();
}

void read_output(const Matrix& matrix, int output, void* to, DType to_type) {
  std::vector<std::byte> stored(matrix.inputs * size_of(matrix.format.type));
  copy_strided(panel_of(matrix, output / kPanel).at(0, output % kPanel), kPanel, stored.data(), 1,
               matrix.inputs, matrix.format.type);
  convert(stored.data(), matrix.format.type, to, to_type, matrix.inputs);
}

}  // namespace

std::size_t CpuDevice::matrix_bytes(int outputs, int inputs, const WeightFormat& format) const {
  return Tensor{nullptr, format.type, round_up(outputs, kPanel), inputs}.bytes();
}

Matrix CpuDevice::allocate_matrix(int outputs, int inputs, const WeightFormat& format) {
  return {allocate(matrix_bytes(outputs, inputs, format)), format, outputs, inputs};
}

void CpuDevice::fill_matrix(const HostMatrix& host, int first_output, const Matrix& matrix) {
  constexpr int kInputs = 256;  // the part of a panel that stays in the first cache
  const int end = first_output + host.rows;
  const int first_panel = first_output / kPanel;
  for_tasks(ceil_div(end, kPanel) - first_panel, [&](int i, void* workspace) {
    const int index = first_panel + i;
    const Tensor panel = panel_of(matrix, index);
    for (int input = 0; input < host.cols; input += kInputs) {
      const int count = std::min(kInputs, host.cols - input);
      for (int output = std::max(first_output, index * kPanel); output < std::min(end, (index + 1) * kPanel);
           ++output) {
        convert(host.values.at(output - first_output, input), host.values.type, workspace, matrix.format.type,
                count);
        copy_strided(workspace, 1, panel.at(input, output % kPanel), kPanel, count, matrix.format.type);
      }
    }
  });
}

void CpuDevice::embed(const Matrix& table, Indices tokens, Tensor out) {
  for_rows(out.rows, out.cols, [&](int row) { read_output(table, tokens[row], out.at(row), out.type); });
}

void CpuDevice::pick_logits(Tensor hidden, const Matrix& head, Indices rows, Indices tokens, float* out) {
  for_rows(static_cast<int>(rows.size()), hidden.cols, [&](int i) {
    std::vector<float> weights(head.inputs);
    read_output(head, tokens[i], weights.data(), DType::float32);
    FloatRow state(hidden, rows[i]);
    const float* values = state.data();
    double sum = 0;
    for (int k = 0; k < head.inputs; ++k) sum += double{values[k]} * weights[k];
    out[i] = static_cast<float>(sum);
  });
}

}  // namespace ratoon::cpu
