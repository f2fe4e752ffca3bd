#include "core/host_matrix.h"

#include <array>

#include "core/convert.h"

namespace ratoon {
namespace {

constexpr auto kFp8Values = [] {
  std::array<float, 256> values{};
  for (unsigned code = 0; code < values.size(); ++code) values[code] = fp8_value(code);
  return values;
}();

}  // namespace

HostMatrix HostMatrix::slice_rows(int first, int count) const {
  HostMatrix slice = *this;
  slice.rows = count;
  if (format.is_plain()) {
    slice.values = values.slice_rows(first, count);
    return slice;
  }
  const auto skipped = static_cast<std::size_t>(first);
  slice.codes += skipped * code_bytes();
  slice.scales += skipped * format.scales_per_row(cols);
  if (group_scales != nullptr) slice.group_scales += skipped * (cols / kGroup);
  return slice;
}

void HostMatrix::decode(int row, float* out) const {
  if (format.is_plain()) return convert(values.at(row), values.type, out, DType::float32, cols);
  const HostMatrix one = slice_rows(row, 1);
  for (int col = 0; col < cols; ++col) {
    float value = 0;
    if (format.encoding == Encoding::nvfp4) {
      value = fp4_value(one.codes[col / 2] >> col % 2 * 4 & 15) * kFp8Values[one.group_scales[col / kGroup]];
    } else {
      value = format.encoding == Encoding::fp8 ? kFp8Values[one.codes[col]]
                                               : static_cast<float>(static_cast<std::int8_t>(one.codes[col]));
    }
    out[col] = value * one.scales[format.block_rows > 0 ? col / kScaleBlock : 0];
  }
}

}  // namespace ratoon
