// Which kernel a product takes.
//
//   up to 64 rows         hopper/linear_short.cu, on Hopper, for a small matrix of 16-bit or FP8 weights
//   up to 16 rows         linear_few.cu, on any weights
//   more, on Hopper       hopper/linear.cu, on 16-bit weights, or on FP8 ones and FP8 activations
//   more, elsewhere       cuBLASLt, on 16-bit weights; on Hopper too, at middling sizes with no Epilogue
//   float32               linear_float.cu
//
// Other weights are first unpacked into scratch, a slice at a time.
#include <algorithm>

#include "device/cuda/cuda_device.h"
#include "device/cuda/hopper/linear.h"

namespace ratoon::cuda {
namespace {

// Up to here, reading the weights again for each few rows moves fewer bytes than unpacking them. A reply's
// logits come in batches of at most two such, and so never wait for cuBLASLt to start.
int most_repeated_rows(const WeightFormat& format, DType result) {
  if (format.is_plain()) return kFewProductRows * (result == DType::float32 ? 2 : 1);
  return kFewProductRows * (format.encoding == Encoding::nvfp4 ? 8 : 4);
}

// A larger matrix fills the GPU in the other kernels too, which read x less often.
constexpr std::int64_t kMostShortWeights = 20 << 20;

// At these sizes the library's many tiles fill the GPU more evenly than our few.
bool library_fits_better(int rows) { return rows > 256 && rows <= 3072; }

}  // namespace

bool CudaDevice::suits_hopper(const Matrix& w, int rows) const {
  return hopper_ && dtype() != DType::float32 && rows > kFewProductRows && w.outputs % kUnit == 0;
}

bool CudaDevice::is_short(const Matrix& w, int rows) const {
  const bool readable =
      w.format.is_plain() || (w.format.encoding == Encoding::fp8 && w.format.block_rows == 0);
  return hopper_ && dtype() != DType::float32 && rows > 0 && rows <= hopper::kShortRows && readable &&
         w.outputs % kUnit == 0 && w.outputs <= hopper::kShortOutputs * multiprocessors_ &&
         std::int64_t{w.outputs} * w.inputs <= kMostShortWeights;
}

bool CudaDevice::has_epilogue(const Matrix& w, int rows, Epilogue epilogue) const {
  if (is_short(w, rows) || (dtype() != DType::float32 && rows <= kFewProductRows)) return true;
  // Each half of a tile has one block's scales, and an unpacked slice has no place for two biases.
  const bool splits_in_two =
      (w.format.block_rows == 0 || w.outputs / 2 % kScaleBlock == 0) && (w.format.is_plain() || !w.bias);
  return suits_hopper(w, rows) && (!is_gated(epilogue) || splits_in_two);
}

bool CudaDevice::takes_codes(const Matrix& w, int rows) const {
  return suits_hopper(w, rows) && !is_short(w, rows) && w.format.encoding == Encoding::fp8 &&
         w.format.rounds_inputs && w.inputs <= kWidestCodes &&
         (w.format.block_rows == 0 || w.format.block_rows == kScaleBlock);
}

void CudaDevice::linear(Operand x, const Matrix& w, Tensor out) {
  const Partials partials = product(x, w, out, {});
  if (partials.count > 0) add_partials(product_queue(), partials, out);
}

void CudaDevice::linears(Operand x, std::span<const Matrix> stack, Tensor out) {
  if (!hopper_ || dtype() == DType::float32 || x.rows > kFewProductRows || stack.size() == 1)
    return Device::linears(x, stack, out);
  for (int first = 0; const Matrix& w : stack) {
    multiply_few_rows(product_queue(),
                      {.x = x, .w = w, .out = out.slice_cols(first, w.outputs), .alongside = first > 0},
                      multiprocessors_, shared_bytes_);
    first += w.outputs;
  }
}

void CudaDevice::linear_norm(Operand input, const Matrix& w, Tensor x, Tensor delta, Tensor weight,
                             float epsilon, Operand out) {
  normalise(x, delta, product(input, w, delta, {.norm_follows = true}), weight, x.cols, epsilon, out);
}

void CudaDevice::linear_glu(Operand x, const Matrix& w, Glu kind, Tensor both, Operand out) {
  const Epilogue epilogue = kind == Glu::swiglu ? Epilogue::swiglu : Epilogue::geglu;
  if (has_epilogue(w, x.rows, epilogue)) {
    product(x, w, out, {epilogue});
    return;
  }
  linear(x, w, both);
  if (kind == Glu::swiglu) return swiglu(both, out);
  gelu(both.slice_cols(0, out.cols), both.slice_cols(out.cols, out.cols), out);
  encode(out);
}

void CudaDevice::linear_gelu(Operand x, const Matrix& w, Operand out) {
  if (!has_epilogue(w, x.rows, Epilogue::gelu)) return Device::linear_gelu(x, w, out);
  product(x, w, out, {Epilogue::gelu});
}

Partials CudaDevice::product(Operand x, const Matrix& w, Operand out, Ending ending) {
  const bool is_fused = ending.epilogue != Epilogue::none;
  const Queue on = is_fused ? queue() : product_queue();
  const bool halves = out.type != DType::float32;
  const bool coded = halves && takes_codes(w, x.rows) &&
                     (x.codes != nullptr || Operand::code_bytes(x.rows, x.cols) <= kScratchBytes);
  if (x.only_codes && !coded) throw Error("a product needs the values of an operand that has only codes");
  if (is_short(w, x.rows) && !ending.unpacked) {
    hopper::multiply_short(on, {x, w, out, ending.epilogue}, multiprocessors_);
    encode(out);
    return {};
  }
  const bool own = is_fused || ending.unpacked || !library_fits_better(x.rows);
  if (coded || (halves && own && w.format.is_plain() && suits_hopper(w, x.rows))) {
    if (coded && x.codes == nullptr) {
      x.codes = scratch();
      encode(x);
    }
    const ProductCall call{x, w, out, ending.epilogue, ending.unpacked};
    const hopper::Tiling tiling =
        hopper::plan(call, multiprocessors_, Blas::kWorkspaceBytes, ending.norm_follows);
    const Partials partials{workspace().get(), tiling.splits > 1 ? tiling.splits : 0, coded};
    hopper::multiply(on, call, tiling, partials.sums);
    encode(out);
    return partials;
  }

  // cuBLASLt would read the bias in the type of the result.
  const bool has_narrower_bias = w.bias && w.bias.type != out.type;
  if (dtype() != DType::float32 && !ending.unpacked &&
      (x.rows <= most_repeated_rows(w.format, out.type) || has_narrower_bias)) {
    for (int row = 0; row < x.rows; row += kFewProductRows) {
      const int rows = std::min(kFewProductRows, x.rows - row);
      multiply_few_rows(on, {x.slice_rows(row, rows), w, out.slice_rows(row, rows), ending.epilogue},
                        multiprocessors_, shared_bytes_);
    }
  } else if (!w.format.is_plain()) {
    unpacked_product(x, w, out, ending.epilogue);
  } else if (dtype() == DType::float32) {
    linear_in_float(x, w, out);
  } else {
    if (!blas_) blas_.emplace(workspace());
    blas_->linear(x, w, out, stream_, tuning_);
  }
  encode(out);
  return {};
}

void CudaDevice::unpacked_product(const Tensor& x, const Matrix& w, const Tensor& out, Epilogue epilogue) {
  const int halves = is_gated(epilogue) ? 2 : 1;
  const int most = static_cast<int>(kScratchBytes / size_of(dtype()) / w.inputs) / halves;
  // Even slices, of whole tiles if they are large.
  const int grain = most >= 1024 ? 256 : kUnit;
  const int step = round_up(ceil_div(out.cols, ceil_div(out.cols, most / grain * grain)), grain);
  for (int first = 0; first < out.cols; first += step) {
    const Tensor some = out.slice_cols(first, std::min(step, out.cols - first));
    Matrix slice{Buffer(workspace(), scratch()), {.type = dtype()}, halves * some.cols, w.inputs};
    if (w.bias) slice.bias = {w.bias.slice_cols(first, some.cols)};
    for (int half = 0; half < halves; ++half)
      unpack(product_queue(), w, half * out.cols + first,
             tensor_of(slice).slice_rows(half * some.cols, some.cols));
    const Partials partials = product(x, slice, some, {.epilogue = epilogue, .unpacked = true});
    if (partials.count > 0) add_partials(product_queue(), partials, some);
  }
}

}  // namespace ratoon::cuda
