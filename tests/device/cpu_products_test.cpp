// What only the CPU's products promise, and the edges of their tiles.
#include <algorithm>

#include "device/cpu/cpu_device.h"
#include "support/devices.h"

namespace ratoon {
namespace {

constexpr WeightFormat kRoundingInt8{.encoding = Encoding::int8, .rounds_inputs = true};

class CpuProducts : public test::OnTarget {
 protected:
  Matrix filled(test::Values weights, int inputs, const WeightFormat& format) {
    const int outputs = static_cast<int>(weights.size()) / inputs;
    Matrix matrix = device_->allocate_matrix(outputs, inputs, format);
    device_->fill_matrix(Tensor{weights.data(), DType::float32, outputs, inputs}, 0, matrix);
    return matrix;
  }

  test::Values linear(const Tensor& x, const Matrix& w) {
    const OwnedTensor out = device_->allocate_tensor(DType::float32, x.rows, w.outputs);
    device_->linear(x, w, out);
    return read(out);
  }
};
INSTANTIATE_TEST_SUITE_P(, CpuProducts, ::testing::Values(test::Target{"cpu", DType::float32}),
                         [](const auto&) { return "cpu"; });

TEST_P(CpuProducts, EachBlockOf32RoundsToItsOwnScale) {
  test::Values identity(80 * 80), x(80);
  for (int i = 0; i < 80; ++i) identity[i * 81] = 127;
  std::ranges::copy(test::Values{127 * 64, 31, 32, 33, 96, -160}, x.begin());
  std::ranges::copy(test::Values{-127, 0.5F, 1.5F, -2.6F}, x.begin() + 32);
  x[79] = 127.0F / 1024;
  test::Values wanted = x;
  std::ranges::copy(test::Values{0, 0, 64, 128, -128}, wanted.begin() + 1);
  std::ranges::copy(test::Values{0, 2, -3}, wanted.begin() + 33);
  for (float& value : wanted) value *= 127;
  EXPECT_EQ(linear(tensor(x, 80), filled(identity, 80, kRoundingInt8)), wanted);

  for (float& value : x) value *= 1 + 0x1p-10F;
  const test::Values exact = linear(tensor(x, 80), filled(identity, 80, {Encoding::int8}));
  for (int i = 0; i < 80; ++i) EXPECT_EQ(exact[i], 127 * x[i]);
}

TEST_P(CpuProducts, TheLargestCodesDoNotSaturate) {
  test::Values values(2 * 64, 127);
  std::fill_n(values.begin(), 64, -127);
  constexpr float kSum = 64 * 127 * 127;
  EXPECT_EQ(linear(tensor(values, 64), filled(values, 64, kRoundingInt8)),
            (test::Values{kSum, -kSum, -kSum, kSum}));
}

TEST_P(CpuProducts, RoundingHidesNoNanOrInfinity) {
  for (const float bad : {NAN, INFINITY}) {
    test::Values x(2 * 48, 1);
    x[48 + 7] = bad;
    const test::Values sums = linear(tensor(x, 48), filled(test::Values(48, 127), 48, kRoundingInt8));
    EXPECT_FLOAT_EQ(sums[0], 48 * 127);
    EXPECT_FALSE(std::isfinite(sums[1]));
  }
}

TEST_P(CpuProducts, RowsAndPicksHaveTheSameBitsAcrossEveryEdge) {
  const test::Values some = random(997);
  const auto repeating = [&](int count) {
    test::Values values;
    while (std::ssize(values) < count) values.insert(values.end(), some.begin(), some.end());
    values.resize(count);
    return values;
  };
  // Several tiles; several depths; several groups of panels; more rows than the shared memory holds.
  constexpr WeightFormat kPlain{Encoding::plain, DType::bfloat16};
  for (const auto& [rows, inputs, outputs, format] : {std::tuple{403, 16, 288, kRoundingInt8},
                                                      {11, 800, 40, kPlain},
                                                      {7, 8208, 128, kRoundingInt8},
                                                      {9, cpu::CpuDevice::kSharedBytes / 32, 1, kPlain}}) {
    SCOPED_TRACE(inputs);
    const Matrix w = filled(repeating(outputs * inputs), inputs, format);
    const OwnedTensor x = tensor(repeating(rows * inputs), inputs, DType::float16);
    const test::Values together = linear(x, w);
    for (const int row : {0, rows / 2, rows - 1}) {
      const test::Values alone = linear(x.slice_rows(row, 1), w);
      EXPECT_TRUE(std::equal(alone.begin(), alone.end(), &together[row * outputs])) << "row " << row;
      float picked = 0;
      device_->pick_logits(x, w, indices({row}), indices({outputs - 1}), &picked);
      EXPECT_EQ(picked, alone.back());
    }
  }
}

}  // namespace
}  // namespace ratoon
