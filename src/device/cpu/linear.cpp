// A linear layer in tiles, with the bias and SwiGLU applied while a tile is in cache.
#include <algorithm>
#include <array>

#include "core/error.h"
#include "device/cpu/activation.h"
#include "device/cpu/cpu_device.h"
#include "device/cpu/float_row.h"
#include "device/cpu/products.h"

namespace ratoon::cpu {
namespace {

constexpr int kTileRows = 384;
constexpr int kTileCols = 256;

struct Workspace {
  // A tile that starts inside a panel takes one more, and rows are padded so that they do not share cache
  // sets.
  static constexpr int kStride = kTileCols + kPanel + 16;

  Sums sums(int half) { return {halves[half], kStride}; }

  float halves[2][kTileRows * kStride];  // of SwiGLU
};
static_assert(sizeof(Workspace) <= CpuDevice::kWorkspaceBytes);

// Rows as a matrix's kernel reads them: rounded, or in float32. `room` holds them unless they are that
// already.
class Inputs {
 public:
  Inputs(const Tensor& x, const Matrix& w, void* room) : x_(x), w_(w), room_(room) {}

  static bool rounds(const Matrix& w) {
    return w.format.encoding == Encoding::int8 && w.format.rounds_inputs;
  }

  // How many rows of `x` can be prepared in CpuDevice::kSharedBytes.
  static int most_rows(const Tensor& x, const Matrix& w) {
    const Inputs inputs(x, w, nullptr);
    if (inputs.ready()) return x.rows;
    if (inputs.row_bytes() > CpuDevice::kSharedBytes)
      fail<DeviceError>("cpu: a row of {} inputs is too long to round or convert", x.cols);
    return static_cast<int>(CpuDevice::kSharedBytes / inputs.row_bytes());
  }

  bool ready() const { return !rounds(w_) && x_.type == DType::float32; }

  // The same rows, kept where those from `row` on would be.
  Inputs in_place_of(int row) const { return {x_, w_, ready() ? room_ : at(row)}; }

  void prepare(int row) const {
    if (!rounds(w_)) return convert(x_.at(row), x_.type, at(row), DType::float32, x_.cols);
    round_row(FloatRow(x_, row).data(), x_.cols, static_cast<RoundedBlock*>(at(row)));
  }

  // Outputs [first, first + count) of some rows. The first of them lands in column first % kPanel.
  void multiply(int row, int rows, int first, int count, const Sums& sums) const {
    const ProductTile tile{w_, first / kPanel, ceil_div(first + count, kPanel) - first / kPanel, rows, sums};
    if (rounds(w_)) return int8_product(static_cast<const RoundedBlock*>(at(row)), tile);
    float_product(static_cast<const float*>(at(row)), ready() ? x_.stride : x_.cols, tile);
  }

 private:
  std::size_t row_bytes() const {
    return rounds(w_) ? ceil_div(x_.cols, kInputBlock) * sizeof(RoundedBlock) : x_.cols * sizeof(float);
  }
  void* at(int row) const {
    return ready() ? x_.at(row) : static_cast<std::byte*>(room_) + row * row_bytes();
  }

  Tensor x_;
  const Matrix& w_;
  void* room_;
};

void add_bias(const Tensor& bias, int rows, const Sums& sums) {
  FloatRow floats(bias, 0);
  const float* offsets = floats.data();
  for (int row = 0; row < rows; ++row) {
    float* values = sums.row(row);
#pragma omp simd
    for (int i = 0; i < bias.cols; ++i) values[i] += offsets[i];
  }
}

// `out` is the tile, which starts at `row` and `col`. `up` is SwiGLU's offset to the second half, or 0.
void linear_tile(const Inputs& x, const Matrix& w, int row, int col, int up, const Tensor& out,
                 Workspace& work) {
  const auto product = [&](int first, const Sums& sums) {
    x.multiply(row, out.rows, first, out.cols, sums);
    const Sums wanted = sums.from(0, first % kPanel);
    if (w.bias) add_bias(w.bias.slice_cols(first, out.cols), out.rows, wanted);
    return wanted;
  };
  const bool floats = out.type == DType::float32;
  if (floats && up == 0 && out.cols % kPanel == 0) {
    product(col, {static_cast<float*>(out.data), out.stride});
    return;
  }
  const Sums values = product(col, work.sums(0));
  const Sums ups = up > 0 ? product(up + col, work.sums(1)) : Sums{};
  for (int r = 0; r < out.rows; ++r) {
    if (up > 0) {
      float* result = floats ? static_cast<float*>(out.at(r)) : values.row(r);
      activate_floats(values.row(r), ups.row(r), out.cols, Gate::silu, result);
    }
    if (up == 0 || !floats) convert(values.row(r), DType::float32, out.at(r), out.type, out.cols);
  }
}

void linear_tiles(CpuDevice& device, const Inputs& x, const Matrix& w, int up, const Tensor& out) {
  constexpr int kRowStep = 24;  // suits every kernel
  // SwiGLU's sums must share the second cache with the weights.
  const int most_rows = up > 0 ? kTileRows / 2 : kTileRows;
  const int rows = round_up(ceil_div(out.rows, ceil_div(out.rows, most_rows)), kRowStep);
  const int threads = device.threads();
  const int row_tiles = ceil_div(out.rows, rows);
  // Every thread gets as many tiles. Few rows wait on memory, which is fastest in long runs.
  const int least = (out.rows < kRowStep ? 1 : 4) * threads;
  const int panels = ceil_div(out.cols, kPanel);
  int col_tiles = ceil_div(out.cols, kTileCols);
  while (col_tiles < panels && (row_tiles * col_tiles < least || row_tiles * col_tiles % threads != 0))
    ++col_tiles;
  device.for_tasks(row_tiles * col_tiles, [&](int task, void* workspace) {
    const int row = task / col_tiles * rows;
    const int height = std::min(rows, out.rows - row);
    const auto edge = [&](std::int64_t tile) {
      return std::min(out.cols, static_cast<int>(tile * panels / col_tiles) * kPanel);
    };
    const int col = edge(task % col_tiles);
    const Tensor tile = out.slice_rows(row, height).slice_cols(col, edge(task % col_tiles + 1) - col);
    linear_tile(x, w, row, col, up, tile, *static_cast<Workspace*>(workspace));
  });
}

}  // namespace

void CpuDevice::product(const Tensor& x, const Matrix& w, int up, const Tensor& out) {
  const int step = Inputs::most_rows(x, w);
  for (int first = 0; first < x.rows; first += step) {
    const int rows = std::min(step, x.rows - first);
    const Inputs inputs(x.slice_rows(first, rows), w, shared());
    if (!inputs.ready()) for_rows(rows, x.cols, [&](int row) { inputs.prepare(row); });
    linear_tiles(*this, inputs, w, up, out.slice_rows(first, rows));
  }
}

void CpuDevice::linear(Operand x, const Matrix& w, Tensor out) { product(x, w, 0, out); }

void CpuDevice::linear_glu(Operand x, const Matrix& w, Glu kind, Tensor both, Operand out) {
  if (kind == Glu::swiglu) return product(x, w, out.cols, out);
  linear(x, w, both);
  gelu(both.slice_cols(0, out.cols), both.slice_cols(out.cols, out.cols), out);
}

// A whole panel costs no more memory traffic than one of its outputs, and gives just what `linear` would.
void CpuDevice::pick_logits(Tensor hidden, const Matrix& head, Indices rows, Indices tokens, float* out) {
  const int count = static_cast<int>(rows.size());
  const int step = Inputs::most_rows({nullptr, hidden.type, count, hidden.cols}, head);
  for (int first = 0; first < count; first += step) {
    for_tasks(std::min(step, count - first), [&](int i, void* workspace) {
      Workspace& work = *static_cast<Workspace*>(workspace);
      const Inputs inputs = Inputs(hidden.slice_rows(rows[first + i], 1), head, shared()).in_place_of(i);
      if (!inputs.ready()) inputs.prepare(0);
      inputs.multiply(0, 1, tokens[first + i], 1, work.sums(0));
      out[first + i] = work.sums(0).data[tokens[first + i] % kPanel];
    });
  }
}

}  // namespace ratoon::cpu
