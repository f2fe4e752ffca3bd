#include "policy/request.h"

#include <gtest/gtest.h>

#include <cmath>
#include <deque>
#include <limits>

#include "policy/npy.h"
#include "support/errors.h"

namespace ratoon {
namespace {

using namespace std::string_literals;
using test::throws;
using ::testing::ElementsAre;

class Requests : public ::testing::Test {
 protected:
  using Shape = std::vector<std::int64_t>;

  // Its bytes start at an odd address, as they may in a message.
  Array raw(const std::string& dtype, const Shape& shape, const std::string& bytes) {
    return {dtype, shape, std::as_bytes(std::span(kept_.emplace_back("." + bytes))).subspan(1)};
  }

  template <class T>
  Array array(const std::string& dtype, const Shape& shape, const std::vector<T>& values) {
    return raw(dtype, shape, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
  }

  Array doubles(const Shape& shape, const std::vector<double>& values) { return array("<f8", shape, values); }

  static Image image(const Array& pixels) {
    return observation_of({{"eye", pixels}}, {.cameras = {{"eye"}}}).images.at("eye").copy();
  }

  static std::string prompt(const PolicyRequest& request) { return observation_of(request, {}).prompt; }
  static InferOptions options(const PolicyRequest& request) { return infer_options_of(request, 2, 2); }

 private:
  std::deque<std::string> kept_;
};

TEST_F(Requests, NumbersOfEveryTypeAndByteOrder) {
  const std::vector<std::tuple<std::string, std::string, double>> cases = {
      {"b1", "\x01", 1},
      {"u1", "\xfe", 254},
      {"i1", "\xfe", -2},
      {"u2", "\xff\x01", 65281},
      {"i2", "\xff\x01", -255},
      {"u4", "\x80\0\0\x01"s, 2147483649.0},
      {"i4", "\xff\xff\xff\xfd", -3},
      {"u8", "\x80\0\0\0\0\0\0\0"s, 0x1p63},
      {"i8", "\xff\xff\xff\xff\xff\xff\xff\xfc", -4},
      {"f2", "\xbe\0"s, -1.5},
      {"f4", "\x3e\x80\0\0"s, 0.25},
      {"f8", "\xc0\x04\0\0\0\0\0\0"s, -2.5},
  };
  for (const auto& [type, big, value] : cases) {
    const std::string little(big.rbegin(), big.rend());
    EXPECT_THAT(numbers_of(raw(">" + type, {2}, big + big), "x"), ElementsAre(value, value)) << type;
    EXPECT_THAT(numbers_of(raw("<" + type, {}, little), "x"), ElementsAre(value)) << type;
  }
}

TEST_F(Requests, AnArrayThatContradictsItselfIsRefused) {
  const auto read = [&](const std::string& dtype, const Shape& shape, int bytes) {
    return [=, this] { numbers_of(raw(dtype, shape, std::string(bytes, 0)), "x"); };
  };
  EXPECT_THAT(read("<f4", {3}, 8),
              throws("x: its shape [3] needs 3 elements of 4 bytes, but it has 8 bytes"));
  EXPECT_THAT(read("<f4", {1}, 8), throws("but it has 8 bytes"));
  EXPECT_THAT(read("|u1", {-1, -1}, 1), throws("x: no array can have the shape [-1, -1]"));
  EXPECT_THAT(read("|u1", {1L << 32, 1L << 32}, 0), throws("no array can have"));
  EXPECT_THAT(read("<f8", {1L << 61}, 0), throws("but it has 0 bytes"));
  for (const std::string dtype :
       {"|O", "<c8", "|V8", "<f16", "<U2", "<f", "f8", "<f8 ", "<f-8", "<M8[s]", ""})
    EXPECT_THAT(read(dtype, {1}, 8), throws("x: must hold integers or floats", '"' + dtype + '"'));
}

TEST_F(Requests, ImagesComeInEitherLayout) {
  for (const Array& pixels : {raw("|u1", {1, 2, 3}, "\1\2\3\4\5\6"), raw("|u1", {3, 1, 2}, "\1\4\2\5\3\6"),
                              raw("|u1", {1, 3, 1, 2}, "\1\4\2\5\3\6"),
                              array<std::int64_t>("<i8", {1, 2, 3}, {1, 2, 3, 4, 5, 6})}) {
    const Image read = image(pixels);
    EXPECT_EQ(std::pair(read.height, read.width), std::pair(1, 2));
    EXPECT_THAT(read.pixels, ElementsAre(1, 2, 3, 4, 5, 6));
  }
  for (const Shape& shape : {Shape{6}, {2, 3}, {1, 3, 2}, {0, 2, 3}, {2, 1, 1, 3}})
    EXPECT_THAT([&] { image(raw("|u1", shape, "123456")); }, throws("eye: an image's shape must be"));
  EXPECT_THAT([&] { image(raw("|u1", {1 << 30, 1 << 30, 3}, "123")); }, throws("but it has 3 bytes"));
}

TEST_F(Requests, FloatPixelsAreTruncatedInTheirOwnPrecision) {
  EXPECT_THAT(image(doubles({1, 1, 3}, {0, 0.999, 1})).pixels, ElementsAre(0, 254, 255));
  // In float16, 255 times 0.2 rounds up to 51. Its exact product is 50.99.
  EXPECT_THAT(image(array<std::uint16_t>("<f2", {1, 1, 3}, {0x3266, 0, 0x3c00})).pixels,
              ElementsAre(51, 0, 255));
  for (const double bad : {std::nan(""), -0.01, 1.01, 255.0})
    EXPECT_THAT([&] { image(doubles({1, 1, 3}, {0, bad, 0})); }, throws("eye: pixels", "from 0 to 1"));
  for (const int bad : {-1, 256})
    EXPECT_THAT([&] { image(array<int>("<i4", {1, 1, 3}, {0, bad, 0})); }, throws("from 0 to 255"));
}

TEST_F(Requests, CamerasAreFoundByTheirKeys) {
  const RequestKeys keys{.cameras = {{"images/high"}, {"images/wrist", false}}};
  const Array pixel = raw("|u1", {1, 1, 3}, "abc");
  const auto names = [&](const PolicyRequest& request) {
    std::vector<std::string> found;
    for (const auto& entry : observation_of(request, keys).images) found.push_back(entry.first);
    return found;
  };
  EXPECT_THAT(
      names({{"images/high", pixel}, {"depth", raw("|u1", {1, 1}, "a")}, {"images/time", doubles({}, {1})}}),
      ElementsAre("images/high"));
  EXPECT_THAT(names({{"images/high", pixel}, {"images/wrist", pixel}, {"images/low", pixel}}),
              ElementsAre("images/high", "images/wrist"));
  EXPECT_THAT([&] { names({{"images/high", pixel}, {"rist", pixel}}); }, throws("rist: names none of"));
  EXPECT_EQ(unread_warning({{"images/high", pixel}, {"promt\n", "up"}}, keys),
            R"(the policy ignores these keys: "promt\n")");
  EXPECT_THAT([&] { names({{"high", pixel}}); }, throws("images/high: this camera is missing", "has high"));
  EXPECT_THAT([&] { names({{"images/high", "a.png"}}); }, throws("images/high: must hold numbers"));
}

TEST_F(Requests, TheStatesPartsAreJoined) {
  const auto state = [&](const Array& joints, const Array& grip) {
    return observation_of({{"joints", joints}, {"grip", grip}}, {.state = {{"joints", 2}, {"grip", 1}}})
        .state;
  };
  const Array joints = doubles({2}, {1, 2}), grip = doubles({}, {3});
  EXPECT_THAT(state(joints, grip), ElementsAre(1, 2, 3));
  EXPECT_THAT(state(doubles({1, 2}, {1, 2}), raw("|i1", {1}, "\3")), ElementsAre(1, 2, 3));
  EXPECT_THAT([&] { state(grip, joints); }, throws("joints: must have 2 numbers, but its shape is []"));
  EXPECT_THAT([&] { state(doubles({2, 1}, {1, 2}), grip); }, throws("its shape is [2, 1]"));
  EXPECT_THAT([&] { state(joints, doubles({}, {std::nan("")})); }, throws("grip: must be finite"));
  EXPECT_THAT([&] { observation_of({}, {.state = {{"grip", 1}}}); }, throws("grip: this part of the state"));
}

TEST_F(Requests, APromptHasManyForms) {
  EXPECT_EQ(prompt({}), "");
  EXPECT_EQ(prompt({{"task", "lift"}, {"prompt", ""}}), "lift");
  EXPECT_EQ(prompt({{"task", "lift"}, {"prompt", "drop"}}), "drop");
  EXPECT_EQ(prompt({{"prompt", raw("|S4", {}, "é\0\0"s)}}), "é");
  EXPECT_EQ(prompt({{"prompt", array<char32_t>("<U3", {}, {U'é', U'😀', 0})}}), "é😀");
  EXPECT_EQ(prompt({{"prompt", raw(">U1", {1}, "\0\0\0a"s)}}), "a");
  EXPECT_THAT([&] { prompt({{"prompt", "\xff"}}); }, throws("prompt", "UTF-8"));
  EXPECT_THAT([&] { prompt({{"prompt", array<char32_t>("<U1", {}, {0xD800})}}); }, throws("0xd800"));
  EXPECT_THAT([&] { prompt({{"prompt", raw("<U2", {}, "a\0\0\0"s)}}); }, throws("but it has 4 bytes"));
  EXPECT_THAT([&] { prompt({{"prompt", raw("|S1", {2}, "ab")}}); }, throws("must be one text"));
  EXPECT_THAT([&] { prompt({{"prompt", doubles({}, {1})}}); }, throws("prompt: must hold text"));
}

TEST_F(Requests, NoiseOrASeed) {
  constexpr std::uint64_t kLargest = std::numeric_limits<std::uint64_t>::max();
  const Array noise = doubles({1, 2, 2}, {1, 2, 3, 4}), seed = array<std::uint64_t>("<u8", {}, {kLargest});
  EXPECT_THAT(options({{"noise", noise}}).noise, ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(options({{"noise_seed", seed}}).seed, kLargest);
  EXPECT_FALSE(options({}).seed);
  EXPECT_THAT([&] { options({{"noise", noise}, {"noise_seed", seed}}); }, throws("together"));
  EXPECT_THAT([&] { options({{"noise", doubles({4}, {1, 2, 3, 4})}}); }, throws("must be [2, 2], not [4]"));
  EXPECT_THAT([&] { options({{"noise", doubles({2, 2}, {1, 2, 3, 1e39})}}); }, throws("finite"));
  for (const double bad : {-1.0, 0.5, 1e19, std::nan("")})
    EXPECT_THAT([&] { options({{"noise_seed", doubles({}, {bad})}}); },
                throws("seed: must be a whole number"));
}

TEST_F(Requests, AContinuationNeedsPreviousActions) {
  PolicyRequest request = {{"inference_delay", doubles({}, {1})},
                           {"execution_horizon", raw("|u1", {}, "\2")},
                           {"max_guidance_weight", doubles({}, {0.5})},
                           {"schedule", "exponential"}};
  EXPECT_FALSE(options(request).continuation);
  request["previous_actions"] = doubles({0}, {});
  EXPECT_FALSE(options(request).continuation);
  request["previous_actions"] = doubles({2, 3}, {1, 2, 3, 4, 5, 6});
  const Continuation read = options(request).continuation.value();
  EXPECT_EQ(read.previous_actions, (Actions{{1, 2, 3}, {4, 5, 6}}));
  EXPECT_EQ(std::tuple(read.inference_delay, read.execution_horizon, read.max_guidance_weight, read.schedule),
            std::tuple(1, 2, 0.5, ChunkSchedule::exponential));

  const auto with = [&](const std::string& key, const PolicyRequest::mapped_type& value) {
    options({{"previous_actions", doubles({0}, {})}, {key, value}});
  };
  EXPECT_THAT([&] { with("schedule", "fast"); }, throws(R"(ones or zeros, not "fast")"));
  EXPECT_THAT([&] { with("inference_delay", doubles({}, {3e9})); }, throws("to 2147483647"));
  EXPECT_THAT([&] { with("max_guidance_weight", doubles({0}, {})); }, throws("one number"));
  EXPECT_THAT([&] { options({{"previous_actions", doubles({1L << 40, 0}, {})}}); }, throws("a row"));
}

std::string npy_file(const std::string& header, const std::string& data) {
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

TEST(Npy, FortranOrderIsUndone) {
  const StoredArray read =
      parse_npy(npy_file("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3), }\n", "adbecf"), "x.npy");
  EXPECT_THAT(read.shape, ElementsAre(2, 3));
  EXPECT_EQ(read.bytes, "abcdef");
}

TEST(Npy, EveryCutOrChangedFileIsReadOrRefused) {
  const std::string file = npy_file("{'descr': '<i2', 'fortran_order': True, 'shape': (2, 1), }\n", "abcd");
  const auto read = [](const std::string& bytes) {
    return numbers_of(parse_npy(bytes, "x.npy").view(), "x.npy");
  };
  EXPECT_THAT(read(file), ElementsAre(0x6261, 0x6463));
  for (std::size_t i = 0; i < file.size(); ++i) {
    EXPECT_THAT([&] { read(file.substr(0, i)); }, throws("x.npy: "));
    for (const char letter : "0-9)'\xff") {
      try {
        EXPECT_EQ(read(std::string(file).replace(i, 1, 1, letter)).size(), 2);
      } catch (const InputError& error) {
        EXPECT_THAT(error.what(), ::testing::StartsWith("x.npy: "));
      }
    }
  }
}

}  // namespace
}  // namespace ratoon
