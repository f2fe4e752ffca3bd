// Bringing matrices to the GPU. They pass through its scratch, since it converts far faster than the host.
#include <algorithm>

#include "core/error.h"
#include "device/cuda/cuda_device.h"

namespace ratoon::cuda {
namespace {

Matrix outline(int outputs, int inputs, WeightFormat format, DType type) {
  // Kernels move 8 elements at a time, and every width of a model is some matrix's inputs.
  if (inputs % 8 != 0) fail("on a GPU a model's widths must be multiples of 8, not {}; use the CPU", inputs);
  format.type = type;
  return {{}, format, outputs, inputs};
}

}  // namespace

std::size_t CudaDevice::matrix_bytes(int outputs, int inputs, const WeightFormat& format) const {
  return MatrixView(outline(outputs, inputs, format, dtype())).bytes();
}

Matrix CudaDevice::allocate_matrix(int outputs, int inputs, const WeightFormat& format) {
  Matrix matrix = outline(outputs, inputs, format, dtype());
  matrix.memory = allocate(MatrixView(matrix).bytes());
  return matrix;
}

void CudaDevice::fill_matrix(const HostMatrix& host, int first_output, const Matrix& matrix) {
  const MatrixView view(matrix);
  auto* staged = static_cast<std::uint8_t*>(scratch());
  const int step = static_cast<int>(kScratchBytes / sizeof(float) / host.cols);
  if (step == 0) fail("a matrix with {} inputs is too wide for a GPU", host.cols);
  for (int row = 0; row < host.rows; row += step) {
    const HostMatrix some = host.slice_rows(row, std::min(step, host.rows - row));
    const int first = first_output + row;
    const std::size_t code_bytes = some.rows * some.code_bytes();
    if (host.format.is_plain()) {
      Tensor values = some.values;
      upload(values.data, staged,
             (values.rows - 1) * values.stride * size_of(values.type) + values.row_bytes());
      values.data = staged;
      matrix.format.is_plain() ? copy_rows(values, {}, tensor_of(matrix).slice_rows(first, some.rows), {})
                               : quantise(queue(), values, first, matrix);
    } else if (host.format.encoding == Encoding::nvfp4) {
      upload(some.codes, staged, code_bytes);
      upload(some.group_scales, staged + code_bytes, 2 * code_bytes / kGroup);
      tile(queue(), staged, staged + code_bytes, some.rows, first, matrix);
    } else {
      upload(some.codes, view.codes + first * view.row_bytes(), code_bytes);
    }
  }
  if (!host.format.is_plain()) {
    std::vector<float> scales;
    for (int row = 0; row < host.rows; row += std::max(matrix.format.block_rows, 1))
      std::copy_n(host.slice_rows(row, 1).scales, host.format.scales_per_row(host.cols),
                  std::back_inserter(scales));
    upload(scales.data(), view.scale_at(first_output), scales.size() * sizeof(float));
  }
  // A product reads its weights without waiting for the kernels before it.
  check(cudaStreamSynchronize(stream_), "loading weights");
}

}  // namespace ratoon::cuda
