#pragma once

#include <vector>

#include "core/convert.h"
#include "core/tensor.h"

namespace ratoon::cpu {

// A tensor's row as floats: the row itself in float32, otherwise a copy.
class FloatRow {
 public:
  FloatRow(const Tensor& tensor, int row) : row_(tensor.slice_rows(row, 1)) {
    if (row_.type == DType::float32) return;
    copy_.resize(row_.cols);
    read();
  }

  float* data() { return copy_.empty() ? static_cast<float*>(row_.data) : copy_.data(); }

  // Writes the floats back, and leaves them rounded as the tensor holds them.
  void store() {
    if (copy_.empty()) return;
    convert(copy_.data(), DType::float32, row_.data, row_.type, row_.cols);
    read();
  }

 private:
  void read() { convert(row_.data, row_.type, copy_.data(), DType::float32, row_.cols); }

  Tensor row_;
  std::vector<float> copy_;
};

}  // namespace ratoon::cpu
