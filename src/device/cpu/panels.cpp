// Packing a matrix, and reading single rows of it back.
#include "device/cpu/panels.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/convert.h"
#include "device/cpu/cpu_device.h"

namespace ratoon::cpu {
namespace {

// Copies `count` elements of 2 or 4 bytes, `from_step` and `to_step` elements apart.
void copy_strided(const void* from, int from_step, void* to, int to_step, int count, std::size_t size) {
  const auto copy = [&]<std::size_t Size>() {
    for (std::size_t i = 0; i < static_cast<std::size_t>(count); ++i) {
      std::memcpy(static_cast<char*>(to) + i * to_step * Size,
                  static_cast<const char*>(from) + i * from_step * Size, Size);
    }
  };
  size == 4 ? copy.operator()<4>() : copy.operator()<2>();
}

// One output's plain weights, with a row for each input.
Tensor plain_output(const Matrix& matrix, int output) {
  const Tensor panel{panel_of(matrix, output / kPanel).weights, matrix.format.type, matrix.inputs, kPanel};
  const int lane = output % kPanel;
  return panel.slice_cols(panel.type == DType::bfloat16 ? 2 * lane % kPanel + 2 * lane / kPanel : lane, 1);
}

// `rows` become the outputs from `first` on, which are in one panel.
void fill_plain(const Tensor& rows, int first, const Matrix& matrix, void* workspace) {
  constexpr int kInputs = 256;  // the part of a panel that stays in the first cache
  const DType type = matrix.format.type;
  for (int input = 0; input < rows.cols; input += kInputs) {
    const int count = std::min(kInputs, rows.cols - input);
    for (int row = 0; row < rows.rows; ++row) {
      convert(rows.at(row, input), rows.type, workspace, type, count);
      copy_strided(workspace, 1, plain_output(matrix, first + row).at(input), kPanel, count, size_of(type));
    }
  }
}

float peak_of(std::span<const float> values) {
  const float* x = values.data();
  const std::size_t count = values.size();
  float peak = 0;
#pragma omp simd reduction(max : peak)
  for (std::size_t i = 0; i < count; ++i) peak = std::abs(x[i]) > peak ? std::abs(x[i]) : peak;
  return peak;
}

// Quantises plain rows, one at a time.
class RowQuantiser {
 public:
  RowQuantiser(int cols, Encoding encoding) : values_(cols), codes_(cols), group_scales_(cols / kGroup) {
    row_.format = {encoding};
    row_.rows = 1;
    row_.cols = cols;
    row_.codes = codes_.data();
    row_.group_scales = group_scales_.data();
    row_.scales = &scale_;
  }

  // The result lasts until the next call.
  const HostMatrix& quantise(const HostMatrix& plain, int row) {
    plain.decode(row, values_.data());
    const Encoding encoding = row_.format.encoding;
    const float scale = row_scale(encoding, peak_of(values_));
    // Codes are finite, so a weight that is not spoils its row's scale instead.
    scale_ = std::ranges::all_of(values_, [](float x) { return std::isfinite(x); }) ? scale : NAN;
    for (int first = 0; first < row_.cols; first += kGroup) {
      const float* x = &values_[first];
      if (encoding == Encoding::int8) {
        std::uint8_t* codes = &codes_[first];
#pragma omp simd
        for (int i = 0; i < kGroup; ++i) codes[i] = int8_code(x[i] / scale);
      } else if (encoding == Encoding::fp8) {
        for (int i = 0; i < kGroup; ++i) codes_[first + i] = fp8_code(x[i] / scale);
      } else {
        const unsigned group = group_scales_[first / kGroup] = group_scale_code(peak_of({x, kGroup}), scale);
        for (int i = 0; i < kGroup; i += 2)
          codes_[(first + i) / 2] = group_code(x[i], group, scale) | group_code(x[i + 1], group, scale) << 4;
      }
    }
    return row_;
  }

 private:
  std::vector<float> values_;
  std::vector<std::uint8_t> codes_, group_scales_;
  float scale_ = 1;
  HostMatrix row_;
};

void fill_codes(const HostMatrix& row, const WeightFormat& format, const Panel& panel, int lane) {
  const std::uint32_t offsets = format.encoding == Encoding::int8 ? 0x01010101U * kInt8Offset : 0;
  auto* words = reinterpret_cast<std::uint32_t*>(panel.weights);
  for (std::size_t i = 0; i < row.code_bytes() / sizeof(*words); ++i) {
    std::uint32_t word = 0;
    std::memcpy(&word, row.codes + i * sizeof(word), sizeof(word));
    words[i * kPanel + lane] = word ^ offsets;
  }
  for (int i = 0; format.encoding == Encoding::nvfp4 && i < row.cols / kGroup; ++i)
    panel.group_scales[i * kPanel + lane] = row.group_scales[i];
  for (int i = 0; i < format.scales_per_row(row.cols); ++i)
    panel.scales[i * kPanel + lane] = row.scales[row.format.block_rows > 0 ? i : 0];
}

}  // namespace

std::size_t CpuDevice::matrix_bytes(int outputs, int inputs, const WeightFormat& format) const {
  return ceil_div(outputs, kPanel) * PanelLayout(inputs, format).bytes();
}

Matrix CpuDevice::allocate_matrix(int outputs, int inputs, const WeightFormat& format) {
  return {weights_.allocate(matrix_bytes(outputs, inputs, format)), format, outputs, inputs};
}

void CpuDevice::fill_matrix(const HostMatrix& host, int first_output, const Matrix& matrix) {
  const int end = first_output + host.rows;
  const int first_panel = first_output / kPanel;
  for_tasks(ceil_div(end, kPanel) - first_panel, [&](int i, void* workspace) {
    const int index = first_panel + i;
    const int first = std::max(first_output, index * kPanel);
    const int lane = first % kPanel;
    const HostMatrix rows = host.slice_rows(first - first_output, std::min(end - first, kPanel - lane));
    if (matrix.format.is_plain()) return fill_plain(rows.values, first, matrix, workspace);
    RowQuantiser quantiser(rows.cols, matrix.format.encoding);
    for (int row = 0; row < rows.rows; ++row) {
      fill_codes(rows.format.is_plain() ? quantiser.quantise(rows, row) : rows.slice_rows(row, 1),
                 matrix.format, panel_of(matrix, index), lane + row);
    }
  });
}

void CpuDevice::embed(const Matrix& table, Indices tokens, Tensor out) {
  const DType type = table.format.type;
  for_rows(out.rows, out.cols, [&](int row) {
    std::vector<std::byte> stored(table.inputs * size_of(type));
    copy_strided(plain_output(table, tokens[row]).data, kPanel, stored.data(), 1, table.inputs,
                 size_of(type));
    convert(stored.data(), type, out.at(row), out.type, table.inputs);
  });
}

}  // namespace ratoon::cpu
