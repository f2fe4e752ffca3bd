#pragma once

#include <gmock/gmock.h>

#include <cmath>
#include <numbers>
#include <random>
#include <vector>

#include "core/convert.h"
#include "device/device.h"

namespace ratoon::test {

struct Target {
  const char* device;
  DType dtype;
};

// Runs a suite on every device in every type. A device that is absent skips.
#define RATOON_ON_EVERY_TARGET(suite)                                                                 \
  INSTANTIATE_TEST_SUITE_P(                                                                           \
      , suite,                                                                                        \
      ::testing::Values(test::Target{"cpu", DType::float32}, test::Target{"cpu", DType::float16},     \
                        test::Target{"cpu", DType::bfloat16}, test::Target{"cuda", DType::float32},   \
                        test::Target{"cuda", DType::float16}, test::Target{"cuda", DType::bfloat16}), \
      [](const auto& test) { return test.param.device + ("_" + std::string(name_of(test.param.dtype))); })

using Values = std::vector<float>;

inline double gelu(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

inline double relative_distance(const std::vector<float>& got, const std::vector<float>& wanted) {
  double error = 0, size = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    error += std::pow(got.at(i) - wanted[i], 2);
    size += std::pow(wanted[i], 2);
  }
  return std::sqrt(error / size);
}

class OnTarget : public ::testing::TestWithParam<Target> {
 protected:
  void SetUp() override {
    try {
      device_ = open_device(GetParam().device, dtype(), 3);
    } catch (const DeviceError& error) {
      GTEST_SKIP() << error.what();
    }
  }

  static DType dtype() { return GetParam().dtype; }
  static bool on_cpu() { return GetParam().device == std::string("cpu"); }

  // The most that storing a value can change it, relatively. For float32 it also covers a sum's rounding.
  static double rounding() {
    return dtype() == DType::bfloat16 ? 0x1p-8 : dtype() == DType::float16 ? 0x1p-11 : 0x1p-18;
  }

  // Normal values that every element type holds exactly.
  Values random(int count, float deviation = 1) {
    Values values(count);
    std::normal_distribution<float> normal(0, deviation);
    for (float& value : values) value = normal(random_);
    std::vector<std::uint16_t> narrow(count);
    for (const DType type : {DType::float16, DType::bfloat16}) {
      convert(values.data(), DType::float32, narrow.data(), type, count);
      convert(narrow.data(), type, values.data(), DType::float32, count);
    }
    return values;
  }

  void write(const Values& values, void* to, DType type = dtype()) {
    std::vector<char> stored(values.size() * size_of(type));
    convert(values.data(), DType::float32, stored.data(), type, values.size());
    device_->upload(stored.data(), to, stored.size());
  }

  OwnedTensor tensor(const Values& values, int cols, DType type = dtype()) {
    OwnedTensor made = device_->allocate_tensor(type, static_cast<int>(values.size()) / cols, cols);
    write(values, made.data, type);
    return made;
  }

  // The tensor has no gaps between rows.
  Values read(const Tensor& from) {
    std::vector<char> stored(from.bytes());
    device_->download(from.data, stored.data(), stored.size());
    Values values(static_cast<std::size_t>(from.rows) * from.cols);
    convert(stored.data(), from.type, values.data(), DType::float32, values.size());
    return values;
  }

  Indices indices(const std::vector<int>& values) {
    kept_.push_back(device_->allocate(values.size() * sizeof(int)));
    device_->upload(values.data(), kept_.back().get(), values.size() * sizeof(int));
    return {static_cast<const int*>(kept_.back().get()), values.size()};
  }

  // Within `roundings` of the wanted value, or of 1 if that is larger. NaN is wanted where nothing may
  // change.
  static void expect_close(const Values& got, const std::vector<double>& wanted, double roundings) {
    ASSERT_EQ(got.size(), wanted.size());
    for (std::size_t i = 0; i < got.size(); ++i) {
      const double allowed = roundings * rounding() * std::max(1.0, std::abs(wanted[i]));
      if (std::isnan(wanted[i]) ? std::isnan(got[i]) : std::abs(got[i] - wanted[i]) <= allowed) continue;
      FAIL() << "element " << i << " is " << got[i] << ", not within " << allowed << " of " << wanted[i];
    }
  }

  std::shared_ptr<Device> device_;
  std::mt19937 random_{1};
  std::vector<Buffer> kept_;
};

}  // namespace ratoon::test
