// GR00T on every device. The Python tests compare it with its references.
#include "models/groot.h"

#include <set>

#include "checkpoint/seeded.h"
#include "policy/groot_family.h"
#include "policy/groot_frames.h"
#include "policy/policy_runner.h"
#include "support/devices.h"

namespace ratoon {
namespace {

GrootConfig tiny_groot(GrootConfig::Version version) {
  const bool is_n1_7 = version == GrootConfig::Version::n1_7;
  return {.version = version,
          .vision = {{is_n1_7 ? 18 : 2, 32, 48, 2}, 2, 4},
          .language = {4, 64, 96, 2, 1, 32, 300},
          .mixer = {is_n1_7 ? 1 : 0, 64, 256, 2},
          .dit = {4, 48, 192, 1},
          .hidden_width = 32,
          .state_width = 5,
          .action_width = 7,
          .horizon = 6,
          .max_horizon = 8,
          .steps = 2,
          .views = 2,
          .view_tokens = {4, 9},
          .max_tokens = 64};
}

class GrootModels : public test::OnTarget {
 protected:
  static constexpr std::array kVersions = {GrootConfig::Version::n1_6, GrootConfig::Version::n1_7};

  static PolicyRunner runner(const GrootConfig& c, const char* device, DType type) {
    return {{.family = groot_family(c, c.horizon), .weights = seeded_weights(DType::bfloat16)},
            {.device = device, .threads = 1, .dtype = type}};
  }

  PolicyInput input(const GrootConfig& c, const std::vector<ViewPlace>& places, int tokens) {
    PolicyInput made{.views = c.views, .state = random(c.state_width), .places = places};
    for (const ViewPlace& view : places) {
      const int side = c.vision.token_side();
      std::ranges::copy(random(3 * side * side * view.tokens()), std::back_inserter(made.pixels));
    }
    for (int i = 0; i < tokens; ++i) made.tokens.push_back(static_cast<Token>(random_() % 300));
    return made;
  }

  // Of every padded size, with and without padding, and with one size twice in a row.
  std::vector<PolicyInput> inputs(const GrootConfig& c) {
    return {input(c, {{3, 3, 1}, {3, 3, 3}}, 64), input(c, {{1, 2, 0}, {2, 2, 2}}, 5),
            input(c, {{1, 2, 0}, {2, 2, 2}}, 5), input(c, {{2, 3, 30}, {3, 2, 32}}, 32),
            input(c, {{2, 2, 4}, {2, 2, 6}}, 33)};
  }
};
RATOON_ON_EVERY_TARGET(GrootModels);

TEST_P(GrootModels, EveryShapeMatchesTheCpuWithNoCaptureOrAllocation) {
  for (const auto version : kVersions) {
    const GrootConfig c = tiny_groot(version);
    PolicyRunner tested = runner(c, GetParam().device, dtype());
    const int captures = tested.graph_stats().captures;
    const std::size_t free = tested.device().free_memory();
    for (const PolicyInput& given : inputs(c)) {
      const FlowPath noise{random(c.horizon * c.action_width)};
      EXPECT_LE(test::relative_distance(tested.run_model(given, noise),
                                        runner(c, "cpu", DType::float32).run_model(given, noise)),
                8 * rounding());
    }
    EXPECT_EQ(tested.graph_stats().captures, captures);
    if (on_cpu()) continue;
    EXPECT_TRUE(tested.status().cuda_graphs);
    EXPECT_EQ(tested.device().free_memory(), free);
  }
}

TEST_P(GrootModels, WarmingUpVisitsEachKeyOnce) {
  const GrootConfig c = tiny_groot(GrootConfig::Version::n1_7);
  const auto weights = seeded_weights(DType::bfloat16);
  Loader loader(*device_, *weights, {}, Loader::Mode::load);
  const auto model = load_groot(loader, c);
  const auto attention = device_->make_attention(model->attention_spec());
  Ops ops(*device_, {});
  Runtime run{*device_, ops, *attention, nullptr};
  std::vector<int> warmed;
  model->for_each_shape(*device_, [&](const PolicyInput& blank, const FlowPath& path, int /*rows*/) {
    warmed.push_back(model->prepare(run, blank, path));
    model->infer(run);
  });
  std::set<int> used;
  for (const PolicyInput& given : inputs(c)) used.insert(model->prepare(run, given, {}));
  EXPECT_THAT(warmed, ::testing::UnorderedElementsAreArray(used));
}

TEST_P(GrootModels, AnInferenceLeavesNothingForTheNext) {
  for (const auto version : kVersions) {
    const GrootConfig c = tiny_groot(version);
    PolicyRunner policy = runner(c, GetParam().device, dtype());
    std::vector<PolicyInput> given = inputs(c);
    const FlowPath noise{random(c.horizon * c.action_width)};
    const std::vector<float> first = policy.run_model(given[1], noise);
    std::ranges::fill(given[0].pixels, NAN);
    EXPECT_TRUE(std::isnan(policy.run_model(given[0], noise)[0]));
    EXPECT_EQ(policy.run_model(given[1], noise), first);
  }
}

TEST_P(GrootModels, FewLayersAtFullWidthMatchTheCpu) {
  if (on_cpu()) GTEST_SKIP() << "only a GPU has other kernels for these sizes";
  for (GrootConfig c : {GrootConfig(), GrootConfig::released_n1_6()}) {
    c.vision.encoder.layers = c.is_n1_7() ? 6 : 2;
    c.language.layers = c.steps = 2;
    c.language.vocab = 300;
    c.dit.layers = 4;
    const PolicyInput given = input(c, {{8, 8, 4}}, 27);
    const FlowPath noise{random(c.horizon * c.action_width)};
    EXPECT_LE(test::relative_distance(runner(c, GetParam().device, dtype()).run_model(given, noise),
                                      runner(c, "cpu", DType::float32).run_model(given, noise)),
              8 * rounding());
  }
}

TEST(GrootFrames, EveryViewFitsTheLargestSize) {
  for (const GrootConfig& c : {GrootConfig(), GrootConfig::released_n1_6()}) {
    for (const int edge : {96, 128, 144}) {
      const FrameRules rules{.edge = edge, .crop = 0.95};
      const int most = groot_view_tokens(rules, c).back() * c.vision.token_side() * c.vision.token_side();
      for (int longer = 12; longer <= 48; ++longer) {
        const auto [height, width] = longer % 2 == 0 ? std::pair(12, longer) : std::pair(longer, 12);
        const Image frame{height, width, std::vector<std::uint8_t>(std::size_t{3} * height * width)};
        const Image view = groot_view(CameraFrame::of(frame), rules, c);
        EXPECT_LE(view.height * view.width, most) << edge << ", " << longer;
      }
    }
  }
}

}  // namespace
}  // namespace ratoon
