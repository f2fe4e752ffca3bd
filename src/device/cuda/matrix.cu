// Putting weights into a quantised matrix, and taking them out.
#include "device/cuda/matrix.cuh"

namespace ratoon::cuda {
namespace {

// `nibbles` has eight codes, the first lowest.
__device__ void store_fp4(const MatrixView& w, int output, int input, std::uint32_t nibbles,
                          unsigned group_scale) {
  std::uint32_t word = 0;
#pragma unroll
  for (int bit = 0; bit < 32; ++bit) {
    const int at = w.format.type == DType::float16 ? fp4_bit_at(DType::float16, bit / 4, bit % 4)
                                                   : fp4_bit_at(DType::bfloat16, bit / 4, bit % 4);
    word |= (nibbles >> bit & 1) << at;
  }
  const TilePlace place(w, output, input);
  *place.word = word;
  if (input % kGroup == 0) *place.group_scale = group_scale & 0x7f;
}

// A block for each row.
template <class T>
__global__ void quantise_kernel(Rows<T> from, int first, MatrixView w) {
  const int output = first + blockIdx.x;
  wait_for_inputs();
  float peak = 0;
  float sum = 0;
  for (int col = threadIdx.x * 8; col < w.inputs; col += blockDim.x * 8) {
    const Floats<8> values = from.load(blockIdx.x, col);
    peak = fmaxf(peak, largest(values));
#pragma unroll
    for (const float value : values.values) sum += 0 * value;
  }
  // Codes are finite, so a weight that is not spoils its row's scale instead.
  const float scale = row_scale(w.format.encoding, block_reduce(peak, Max())) + block_reduce(sum, Sum());
  if (threadIdx.x == 0) *w.scale_at(output) = scale;

  for (int col = threadIdx.x * 8; col < w.inputs; col += blockDim.x * 8) {
    const Floats<8> values = from.load(blockIdx.x, col);
    if (w.format.encoding == Encoding::nvfp4) {
      const unsigned group_scale =
          group_scale_code(fmaxf(largest(values), largest(from.load(blockIdx.x, col ^ 8))), scale);
      std::uint32_t nibbles = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) nibbles |= group_code(values.values[i], group_scale, scale) << 4 * i;
      store_fp4(w, output, col, nibbles, group_scale);
      continue;
    }
    Pack<std::uint8_t, 8> codes;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float scaled = values.values[i] / scale;
      codes.values[i] = w.format.encoding == Encoding::fp8 ? fp8_code(scaled) : int8_code(scaled);
    }
    eight_at<std::uint8_t>(w, output, col) = codes;
  }
}

__global__ void tile_kernel(const std::uint32_t* words, const std::uint8_t* group_scales, int rows, int first,
                            MatrixView w) {
  const int row = thread_item() / (w.inputs / 8);
  const int col = thread_item() % (w.inputs / 8) * 8;
  wait_for_inputs();
  if (row < rows) store_fp4(w, first + row, col, words[thread_item()], group_scales[thread_item() / 2]);
}

template <class T>
__global__ void unpack_kernel(MatrixView w, int first, Rows<T> to, int rows) {
  const int row = thread_item() / (w.inputs / 8);
  const int col = thread_item() % (w.inputs / 8) * 8;
  wait_for_inputs();
  if (row < rows) to.store(row, col, load_weights<T>(w, first + row, col));
}

}  // namespace

void quantise(const Queue& queue, const Tensor& values, int first, const Matrix& matrix) {
  with_type(values.type, [&]<class T>(T) {
    launch(queue, "quantise", quantise_kernel<T>, {static_cast<unsigned>(values.rows)}, values, first,
           matrix);
  });
}

void tile(const Queue& queue, const std::uint8_t* codes, const std::uint8_t* group_scales, int rows,
          int first, const Matrix& matrix) {
  launch(queue, "tile", tile_kernel, threads_for(std::int64_t{rows} * (matrix.inputs / 8)),
         reinterpret_cast<const std::uint32_t*>(codes), group_scales, rows, first, matrix);
}

void unpack(const Queue& queue, const Matrix& matrix, int first, const Tensor& values) {
  with_type(values.type, [&]<class T>(T) {
    launch(queue, "unpack", unpack_kernel<T>, threads_for(std::int64_t{values.rows} * (values.cols / 8)),
           matrix, first, values, values.rows);
  });
}

}  // namespace ratoon::cuda
