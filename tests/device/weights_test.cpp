// Products on weights of every format, against the numbers that the weights stand for, in float64.
#include <algorithm>
#include <cstdlib>
#include <future>
#include <numeric>

#include "device/ops.h"
#include "support/devices.h"

namespace ratoon {
namespace {

using test::Values;

struct Case {
  WeightFormat format;
  bool stored = false;  // otherwise the device quantises it
};

const std::vector<Case> kCases = {
    {{Encoding::plain, DType::bfloat16}},
    {{Encoding::fp8}},
    {{.encoding = Encoding::fp8, .rounds_inputs = true}, true},
    {{.encoding = Encoding::fp8, .block_rows = 8}, true},
    {{.encoding = Encoding::fp8, .block_rows = 128, .rounds_inputs = true}, true},
    {{Encoding::int8}},
    {{.encoding = Encoding::int8, .rounds_inputs = true}},
    {{Encoding::nvfp4}},
    {{Encoding::nvfp4}, true}};

struct Sizes {
  int rows, inputs, outputs;
};

// Weights as a checkpoint would have them.
struct Encoded {
  Encoded(const Values& values, int inputs, const WeightFormat& format) {
    host.format = format;
    host.rows = static_cast<int>(values.size()) / inputs;
    host.cols = inputs;
    for (int row = 0; row < host.rows; ++row) add_row(std::span(values).subspan(row * inputs, inputs), row);
    host.codes = codes.data();
    host.group_scales = groups.data();
    host.scales = scales.data();
  }

  static float peak(std::span<const float> values) {
    return std::max(*std::ranges::max_element(values), -*std::ranges::min_element(values));
  }

  void add_row(std::span<const float> values, int row) {
    const WeightFormat& format = host.format;
    float scale = row_scale(format.encoding, peak(values));
    if (format.block_rows == 0) scales.push_back(scale);
    for (int col = 0; col < host.cols; ++col) {
      if (format.block_rows > 0 && col % kScaleBlock == 0)
        scales.push_back(
            scale = 0.003F * static_cast<float>(1 + (row / format.block_rows + col / kScaleBlock * 3) % 7));
      if (format.encoding != Encoding::nvfp4) {
        codes.push_back(format.encoding == Encoding::fp8 ? fp8_code(values[col] / scale)
                                                         : int8_code(values[col] / scale));
        continue;
      }
      if (col % kGroup == 0) groups.push_back(group_scale_code(peak(values.subspan(col, kGroup)), scale));
      if (col % 2 == 0) codes.push_back(0);
      codes.back() |= group_code(values[col], groups.back(), scale) << col % 2 * 4;
    }
  }

  std::vector<std::uint8_t> codes, groups;
  Values scales;
  HostMatrix host;
};

class Formats : public test::OnTarget {
 protected:
  struct Layer {
    Matrix matrix;
    Values weights, bias;

    double output(const Values& x, int row, int col) const {
      const float* first = &x[static_cast<std::size_t>(row) * matrix.inputs];
      return std::inner_product(first, first + matrix.inputs,
                                &weights[static_cast<std::size_t>(col) * matrix.inputs],
                                bias.empty() ? 0.0 : bias[col]);
    }

    double glu(Glu kind, const Values& x, int row, int col) const {
      const double gate = output(x, row, col);
      return (kind == Glu::swiglu ? gate / (1 + std::exp(-gate)) : test::gelu(gate)) *
             output(x, row, matrix.outputs / 2 + col);
    }
  };

  // Filled in two parts.
  Layer layer(const Case& c, int inputs, int outputs, bool bias = false) {
    Layer made{device_->allocate_matrix(outputs, inputs, c.format),
               random(outputs * inputs, 1 / std::sqrt(inputs))};
    std::fill_n(made.weights.begin(), inputs + kGroup, 0);  // a row and a group that have no peak
    std::optional<Encoded> encoded;
    if (!c.format.is_plain()) encoded.emplace(made.weights, inputs, c.format);
    const HostMatrix host =
        c.stored ? encoded->host : Tensor{made.weights.data(), DType::float32, outputs, inputs};
    const int cut = std::min(std::max(c.format.block_rows, 5), outputs);
    device_->fill_matrix(host.slice_rows(0, cut), 0, made.matrix);
    if (cut < outputs) device_->fill_matrix(host.slice_rows(cut, outputs - cut), cut, made.matrix);
    for (int row = 0; encoded && row < outputs; ++row) encoded->host.decode(row, &made.weights[row * inputs]);
    if (bias) made.matrix.bias = tensor(made.bias = random(outputs, 0.5F), outputs);
    return made;
  }

  // Rows and blocks of different sizes, which E4M3 holds exactly.
  Values inputs(int rows, int cols) {
    Values x(static_cast<std::size_t>(rows) * cols);
    for (std::size_t i = 0; i < x.size(); ++i) {
      const int col = static_cast<int>(i % cols);
      const float level = col % kScaleBlock == 0 ? 14 : static_cast<float>(random_() % 15) - 7;
      x[i] = std::ldexp(level, -2 - static_cast<int>(i / cols + col / kScaleBlock) % 3);
    }
    return x;
  }

  OwnedTensor poisoned(int rows, int cols, DType type = dtype()) {
    return tensor(Values(rows * cols, NAN), cols, type);
  }

  // Sizes that cross each edge of a GPU's tiles would take the CPU's checks too long.
  static std::vector<Sizes> shapes() {
    std::vector<Sizes> all = {{1, 16, 8}, {7, 272, 72}, {20, 144, 272}};
    if (!on_cpu())
      all.insert(all.end(), {{16, 4112, 32},
                             {9, 32, 13008},
                             {41, 2064, 1552},
                             {64, 1040, 4400},
                             {50, 48, 8464},
                             {130, 2048, 128},
                             {300, 384, 512},
                             {3100, 144, 512},
                             {300, 144, 8960},
                             // These take the rest of Hopper's tile widths.
                             {256, 16, 6144},
                             {256, 16, 9216},
                             {256, 16, 12608},
                             {256, 16, 16384},
                             {250, 144, 17920}});
    return all;
  }

  // Unpacked weights are rounded once more, and FP8 tensor cores keep only 14 bits of a sum.
  static double allowed(const Case& c) {
    const bool rounds = c.format.rounds_inputs && on_cpu() == (c.format.encoding == Encoding::int8);
    return (c.format.is_plain() ? 1.1 : 4) * rounding() + (!rounds ? 0 : on_cpu() ? 0.04 : 0.004);
  }

  // Every element must be written, and a few thousand are compared.
  static void expect_near(const Values& got, int cols, double error,
                          const std::function<double(int, int)>& wanted) {
    ASSERT_TRUE(std::ranges::none_of(got, [](float value) { return std::isnan(value); }));
    for (std::size_t i = 0; i < got.size(); i += (got.size() / (on_cpu() ? 200 : 3000)) | 1) {
      const double value = wanted(static_cast<int>(i / cols), static_cast<int>(i % cols));
      ASSERT_NEAR(got[i], value, error * std::max(1.0, std::abs(value)))
          << "row " << i / cols << ", column " << i % cols;
    }
  }

  static void for_each_case(const std::function<void(const Case&)>& check) {
    for (const Case& c : kCases) {
      SCOPED_TRACE(::testing::Message() << name_of(c.format.encoding) << ", case " << &c - kCases.data());
      check(c);
    }
  }
};
RATOON_ON_EVERY_TARGET(Formats);

TEST_P(Formats, ProductsAndTheirActivations) {
  for_each_case([&](const Case& c) {
    for (const Sizes s : shapes()) {
      SCOPED_TRACE(::testing::Message() << s.rows << " by " << s.inputs << " by " << s.outputs);
      const Layer w = layer(c, s.inputs, s.outputs, /*bias=*/s.rows % 4 != 0);
      const Values x = inputs(s.rows, s.inputs);
      const OwnedTensor on_device = tensor(x, s.inputs);
      const OwnedTensor out = poisoned(s.rows, s.outputs);
      device_->linear(on_device, w.matrix, out);
      expect_near(read(out), s.outputs, allowed(c), [&](int row, int col) { return w.output(x, row, col); });

      const OwnedTensor activated = poisoned(s.rows, s.outputs);
      device_->linear_gelu(on_device, w.matrix, activated);
      expect_near(read(activated), s.outputs, 2 * allowed(c),
                  [&](int row, int col) { return test::gelu(w.output(x, row, col)); });

      const int half = s.outputs / 2;
      if (half % 8 != 0) continue;
      for (const Glu kind : {Glu::swiglu, Glu::geglu}) {
        const OwnedTensor gated = poisoned(s.rows, half);
        device_->linear_glu(on_device, w.matrix, kind, out, gated);
        expect_near(read(gated), half, 4 * allowed(c),
                    [&](int row, int col) { return w.glu(kind, x, row, col); });
      }
    }
  });
}

TEST_P(Formats, AHeadOfAnyHeightGivesFloatsAndPicks) {
  constexpr int kInputs = 160, kOutputs = 101;
  for_each_case([&](const Case& c) {
    const Layer head = layer(c, kInputs, kOutputs);
    for (const int rows : {4, 32, 128}) {
      const Values x = inputs(rows, kInputs);
      const OwnedTensor logits = poisoned(rows, kOutputs, DType::float32);
      device_->linear(tensor(x, kInputs), head.matrix, logits);
      expect_near(read(logits), kOutputs, allowed(c),
                  [&](int row, int col) { return head.output(x, row, col); });
      const std::vector<int> tokens = {100, 0, 1, 37};
      const OwnedTensor picked = poisoned(1, 4, DType::float32);
      device_->pick_logits(tensor(x, kInputs), head.matrix, indices({0, 1, 2, 3}), indices(tokens),
                           static_cast<float*>(picked.data));
      expect_near(read(picked), 1, allowed(c),
                  [&](int row, int) { return head.output(x, row, tokens[row]); });
    }
  });
}

TEST_P(Formats, ARowHasTheSameBitsAloneAndAmongFew) {
  constexpr int kInputs = 400;
  const int rows = on_cpu() ? 29 : Recurrence::kFewRows;
  // Hopper has one kernel for few outputs and another for many.
  for (const int outputs : on_cpu() ? std::vector{80} : std::vector{80, 8464}) {
    for_each_case([&](const Case& c) {
      const Layer w = layer(c, kInputs, outputs);
      const OwnedTensor x = tensor(random(rows * kInputs), kInputs);
      const auto in_steps = [&](int step) {
        const OwnedTensor out = poisoned(rows, outputs);
        for (int row = 0; row < rows; row += step) {
          const int count = std::min(step, rows - row);
          device_->linear(x.slice_rows(row, count), w.matrix, out.slice_rows(row, count));
        }
        return read(out);
      };
      EXPECT_EQ(in_steps(1), in_steps(rows));
      EXPECT_EQ(in_steps(7), in_steps(rows));
    });
  }
}

// Their launches share a kernel, but ask for different amounts of shared memory.
TEST_P(Formats, TwoDevicesMultiplyAtOnce) {
  constexpr int kRows = 50, kOutputs = 64;
  std::vector<std::function<Values()>> runs;
  for (const int inputs : {1536, 2304}) {
    device_ = open_device(GetParam().device, dtype(), 1);
    runs.emplace_back([device = device_, w = layer(kCases[0], inputs, kOutputs).matrix,
                       x = tensor(random(kRows * inputs), inputs), out = poisoned(kRows, kOutputs)] {
      for (int i = 0; i < (device->is_gpu() ? 2000 : 2); ++i) device->linear(x, w, out);
      return device->fetch_floats(out);
    });
  }
  auto beside = std::async(std::launch::async, runs[0]);
  const Values second = runs[1]();
  const Values first = beside.get();
  EXPECT_EQ(first, runs[0]());
  EXPECT_EQ(second, runs[1]());
}

// Rounding a row to FP8 costs about 2.6%, and the tensor cores' short sums must add little to that.
TEST_P(Formats, TheLongestSumsStayFinerThanFp8) {
  constexpr int kRows = 80, kInputs = 17408, kHalf = 16;
  if (on_cpu()) GTEST_SKIP() << "the CPU sums in float32";
  const Layer w = layer(kCases[2], kInputs, 2 * kHalf);
  Values x = inputs(kRows, kInputs);
  for (float& value : x) value = std::abs(value);
  const OwnedTensor out = poisoned(kRows, kHalf);
  // With SwiGLU the inputs are never split.
  device_->linear_glu(tensor(x, kInputs), w.matrix, Glu::swiglu, poisoned(kRows, 2 * kHalf), out);
  double errors = 0, sizes = 0;
  for (int i = 0; const float got : read(out)) {
    const double wanted = w.glu(Glu::swiglu, x, i / kHalf, i % kHalf);
    errors += (got - wanted) * (got - wanted);
    sizes += wanted * wanted;
    ++i;
  }
  RecordProperty("error", std::to_string(std::sqrt(errors / sizes)));
  EXPECT_LT(std::sqrt(errors / sizes), 0.026);
}

TEST_P(Formats, AWeightThatIsNotFiniteStillShows) {
  for (const Encoding encoding : {Encoding::fp8, Encoding::int8, Encoding::nvfp4}) {
    Values weights = random(8 * 32);
    weights[40] = NAN;
    weights[70] = INFINITY;
    const Matrix w = device_->allocate_matrix(8, 32, {encoding});
    device_->fill_matrix(Tensor{weights.data(), DType::float32, 8, 32}, 0, w);
    const OwnedTensor out = poisoned(1, 8);
    device_->linear(tensor(random(32), 32), w, out);
    for (int i = 0; const float value : read(out)) {
      EXPECT_EQ(std::isfinite(value), i != 1 && i != 2) << name_of(encoding);
      ++i;
    }
  }
}

// Each operation that writes codes, against a product that makes its own from the same values.
TEST_P(Formats, CodesStandForTheValuesThatTheyReplace) {
  const Case& rounding_case = kCases[2];
  for (const Sizes s : {Sizes{70, 144, 144}, Sizes{1000, 32, 2048}}) {
    if (!device_->takes_codes({.format = rounding_case.format, .outputs = s.inputs, .inputs = s.outputs},
                              s.rows)) {
      const bool is_hopper =
          device_->hardware().starts_with("NVIDIA H") && std::getenv("RATOON_GPU") == nullptr;
      ASSERT_FALSE(is_hopper && dtype() != DType::float32) << "Hopper's FP8 products should take codes";
      GTEST_SKIP() << "this device makes no codes";
    }
    const Layer reader = layer(rounding_case, s.outputs, s.inputs);
    const Layer up = layer(rounding_case, s.inputs, s.outputs);
    const Layer gate_up = layer(rounding_case, s.inputs, 2 * s.outputs);
    const Values x = random(s.rows * s.outputs);
    const OwnedTensor y = tensor(random(s.rows * s.outputs), s.outputs);
    const OwnedTensor narrow = tensor(inputs(s.rows, s.inputs), s.inputs);
    const OwnedTensor both = poisoned(s.rows, 2 * s.outputs);
    const auto ones = [&](int size) { return tensor(Values(size, 1), size, DType::float32); };
    const Buffer room = device_->allocate(Operand::code_bytes(s.rows, s.outputs));
    for (const FusedKernels& fused : {FusedKernels(), FusedKernels(std::vector<std::string>())}) {
      Ops ops(*device_, fused);
      const std::vector<std::function<void(Operand)>> makers = {
          [&](Operand out) { ops.rms_norm(y, ones(s.outputs), 1e-6F, out); },
          [&](Operand out) { ops.gated_norm(out, ones(s.outputs % 128 == 0 ? 128 : 24), 1e-6F, y); },
          [&](Operand out) { device_->gate(out, y, Gate::sigmoid); },
          [&](Operand out) {
            device_->modulated_norm(y, {}, {}, {ones(s.outputs)}, Norm::layer, 1e-6F, out);
          },
          [&](Operand out) { ops.linear_gelu(narrow, up.matrix, out); },
          [&](Operand out) { ops.glu(narrow, {gate_up.matrix}, Glu::geglu, both, out); },
          [&](Operand out) { ops.glu(narrow, {gate_up.matrix}, Glu::swiglu, both, out); }};
      for (const auto& make : makers) {
        const auto through = [&](void* codes) {
          const OwnedTensor values = tensor(x, s.outputs);
          const OwnedTensor out = poisoned(s.rows, s.inputs);
          const Operand operand =
              codes != nullptr ? ops.operand(values, {&reader.matrix, 1}, codes) : Operand(values);
          make(operand);
          device_->linear(operand, reader.matrix, out);
          return read(out);
        };
        ASSERT_TRUE(through(room.get()) == through(nullptr)) << "maker " << &make - makers.data();
      }
    }
  }
}

TEST(SmallFloats, RoundToTheNearestWithTiesToEven) {
  const Values levels = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
  for (unsigned code = 0; code < 8; ++code) {
    EXPECT_EQ(fp4_value(code), levels[code]);
    EXPECT_EQ(fp4_value(code + 8), -levels[code]);
    if (code == 0) continue;
    const float middle = (levels[code - 1] + levels[code]) / 2;
    EXPECT_EQ(fp4_code(middle - 0.01F), code - 1);
    EXPECT_EQ(fp4_code(middle), code / 2 * 2);
    EXPECT_EQ(fp4_code(-middle - 0.01F), code + 8);
  }
  EXPECT_EQ(fp4_code(100), 7);
  for (const float x : {-127.0F, -2.5F, -0.4F, 0.5F, 1.5F, 126.6F})
    EXPECT_EQ(int8_code(x), std::nearbyint(x));
}

}  // namespace
}  // namespace ratoon
