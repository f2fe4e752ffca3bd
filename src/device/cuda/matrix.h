// How a matrix lies on a GPU. One layout serves every kernel.
#pragma once

#include <cstdint>

#include "device/cuda/runtime.h"

namespace ratoon::cuda {

// Outputs come in units, and are padded with zeros to an even number of them.
constexpr int kUnit = 8;

// Plain and 8-bit weights are row-major. NVFP4 is in tiles of a unit by kScaleBlock inputs, as a warp reads
// them. Lane 4 g + t has a word for each i below 4, with output g's inputs from 32 i + 8 t. The groups'
// scales follow, a word for each two lanes.
constexpr int kTileCodeBytes = kUnit * kScaleBlock / 2;
constexpr int kTileBytes = kTileCodeBytes + kUnit * kScaleBlock / kGroup;

// A word holds four pairs of codes. In float16 each pair is a nibble of each half. Otherwise their bits are
// scattered so that bfloat16's fields are reached in fewer steps: three pairs by these rotations, and the
// last by one product. This is where a word keeps a bit of its input number `i`.
constexpr int rotation_of(int pair) { return pair == 0 ? 0 : 7 + 3 * pair; }

constexpr int fp4_bit_at(DType type, int i, int bit) {
  const int half = i % 2 * 16;
  if (type == DType::float16) return half + 12 - i / 2 * 4 + bit;
  if (i / 2 == 3) return half + (0x3104 >> 4 * bit & 15);
  return (half + (bit == 3 ? 15 : 6 + bit) - rotation_of(i / 2)) & 31;
}

struct MatrixView {
  MatrixView(const Matrix& matrix)
      : format(matrix.format),
        outputs(matrix.outputs),
        inputs(matrix.inputs),
        codes(static_cast<std::uint8_t*>(matrix.memory.get())),
        scales(codes ? reinterpret_cast<float*>(codes + code_bytes()) : nullptr),
        bias(matrix.bias.data) {}

  constexpr int blocks() const { return ceil_div(inputs, kScaleBlock); }
  constexpr std::size_t row_bytes() const { return inputs * (format.is_plain() ? size_of(format.type) : 1); }
  constexpr std::size_t unit_bytes() const {
    return format.encoding == Encoding::nvfp4 ? std::size_t{kTileBytes} * blocks() : kUnit * row_bytes();
  }
  constexpr std::size_t code_bytes() const { return unit_bytes() * 2 * ceil_div(outputs, 2 * kUnit); }
  constexpr std::size_t bytes() const {
    const std::size_t count = format.block_rows > 0
                                  ? std::size_t{1} * ceil_div(outputs, format.block_rows) * blocks()
                                  : round_up(outputs, kUnit);
    return code_bytes() + (format.is_plain() ? 0 : sizeof(float) * count);
  }

  constexpr float* scale_at(int output, int input = 0) const {
    return scales +
           (format.block_rows > 0 ? output / format.block_rows * blocks() + input / kScaleBlock : output);
  }

  WeightFormat format;
  int outputs, inputs;
  std::uint8_t* codes;
  float* scales;
  const void* bias;
};

// A plain matrix as the tensor that it is.
inline Tensor tensor_of(const Matrix& matrix) {
  return {matrix.memory.get(), matrix.format.type, matrix.outputs, matrix.inputs};
}

// These write a matrix's outputs from `first` on. Their sources are on the GPU.
void quantise(const Queue& queue, const Tensor& values, int first, const Matrix& matrix);
// From NVFP4 as a HostMatrix has it.
void tile(const Queue& queue, const std::uint8_t* codes, const std::uint8_t* group_scales, int rows,
          int first, const Matrix& matrix);

// The numbers that the outputs from `first` on stand for.
void unpack(const Queue& queue, const Matrix& matrix, int first, const Tensor& values);

}  // namespace ratoon::cuda
