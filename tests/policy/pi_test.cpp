// The Pi models on every device. The Python tests compare them with LeRobot's.
#include "checkpoint/seeded.h"
#include "device/slots.h"
#include "models/pi06_config.h"
#include "policy/pi_family.h"
#include "policy/policy_runner.h"
#include "support/devices.h"

namespace ratoon {
namespace {

PiConfig tiny_pi(bool adaptive) {
  return {.adaptive = adaptive,
          .vision = {.layers = 2, .width = 48, .mlp_width = 80, .heads = 2, .side = 28},
          .language = {.layers = 2, .width = 64, .mlp_width = 96, .heads = 2, .head_dim = 32},
          .expert = {.layers = 2, .width = 32, .mlp_width = 48, .heads = 2, .head_dim = 32},
          .vocab = 300,
          .max_tokens = 200,
          .chunk_length = 5,
          .steps = 3};
}

// Its views are pooled, and most prompts outgrow both edges of its window.
PiConfig tiny_pi06() {
  return with_pi06_shape(tiny_pi(true), Config::parse(R"({
      "text_config": {"vocab_size": 300, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2,
                      "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32,
                      "query_pre_attn_scalar": 40, "sliding_window_pattern": 2},
      "vision_config": {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2,
                        "num_attention_heads": 2, "image_size": 28, "patch_size": 7},
      "mm_tokens_per_image": 4, "expert_config": {"hidden_size": 32, "intermediate_size": 48},
      "window": {"before": 20, "after": 3}, "action_width": 32, "flow_steps": 3})",
                                                      "tiny"));
}

std::vector<PiConfig> tiny_pis() { return {tiny_pi(false), tiny_pi(true), tiny_pi06()}; }

using test::relative_distance;

class PiModels : public test::OnTarget {
 protected:
  static EngineOptions on_target() { return {.device = GetParam().device, .threads = 1, .dtype = dtype()}; }

  static PolicyRunner runner(const PiConfig& config, const EngineOptions& options = on_target()) {
    return {{.family = pi_family(config), .weights = seeded_weights(DType::bfloat16)}, options};
  }

  Unfilled<float> pixels(int views, int side) {
    const std::vector<float> values = random(3 * views * side * side);
    return {values.begin(), values.end()};
  }

  PolicyInput input(int views, int tokens) {
    PolicyInput made{views, pixels(views, 28), {}, random(32)};
    for (int i = 0; i < tokens; ++i) made.tokens.push_back(static_cast<Token>(random_() % 300));
    return made;
  }

  FlowPath path() { return {random(5 * 32), random(5 * 32), {1, 1, 0, 0, 0, 2, 1, 0, 0, 0, 3, 2, 1, 0, 0}}; }
};
RATOON_ON_EVERY_TARGET(PiModels);

TEST_P(PiModels, EveryPromptLengthMatchesTheCpuWithNoCaptureOrAllocation) {
  for (const PiConfig& config : tiny_pis()) {
    PolicyRunner tested = runner(config);
    PolicyRunner reference = runner(config, {.device = "cpu", .threads = 1});
    const int captures = tested.graph_stats().captures;
    const std::size_t free = tested.device().free_memory();
    // Longer and shorter prompts take turns, so each finds the keys of another in the slots.
    for (int i = 0; i < 200; i += dtype() == DType::float32 || !on_cpu() ? 1 : 19) {
      const PolicyInput given = input(1 + i % 3, 1 + i * 77 % 200);
      const FlowPath noise = path();
      ASSERT_LE(relative_distance(tested.run_model(given, noise), reference.run_model(given, noise)),
                8 * rounding())
          << given.tokens.size() << " tokens";
    }
    EXPECT_EQ(tested.graph_stats().captures, captures);
    if (on_cpu()) continue;
    EXPECT_TRUE(tested.status().cuda_graphs);
    EXPECT_EQ(tested.device().free_memory(), free);
  }
}

TEST_P(PiModels, TwoLayersAtFullWidthMatchTheCpu) {
  if (on_cpu()) GTEST_SKIP() << "only a GPU has other kernels for these sizes";
  for (const bool adaptive : {false, true}) {
    PiConfig c{.adaptive = adaptive, .vocab = 300, .max_tokens = 200, .steps = 2};
    c.vision.layers = c.language.layers = c.expert.layers = 2;
    PolicyInput given = input(3, 77);
    given.pixels = pixels(3, c.vision.side);
    const FlowPath noise{random(50 * 32), random(50 * 32), std::vector<float>(100)};
    EXPECT_LE(relative_distance(runner(c).run_model(given, noise),
                                runner(c, {.device = "cpu"}).run_model(given, noise)),
              8 * rounding());
  }
}

TEST_P(PiModels, AnInferenceLeavesNothingForTheNext) {
  for (const PiConfig& config : tiny_pis()) {
    PolicyRunner policy = runner(config);
    const PolicyInput given = input(2, 7);
    const FlowPath noise = path();
    const std::vector<float> first = policy.run_model(given, noise);
    PolicyInput spoiled = input(3, 200);
    spoiled.pixels[0] = NAN;
    EXPECT_TRUE(std::isnan(policy.run_model(spoiled, path())[0]));
    EXPECT_EQ(policy.run_model(given, noise), first);
  }
}

TEST_P(PiModels, TheCallersSlotsGiveTheSameActions) {
  std::vector<Buffer> memory;
  EngineOptions own = on_target();
  own.attention = [&](const AttentionSpec& spec, AttentionOptions options) {
    for (const std::string& name : spec.sites()) {
      const SiteSpec& site = spec.site(name);
      const SlotTensors shapes = slot_tensors(site, {}, dtype());
      const auto slot = [&](const Tensor& shape) {
        return memory.emplace_back(device_->allocate(shape.bytes())).get();
      };
      const bool has_keys = site.kv_site.empty();
      // The output overwrites Q.
      void* const q = slot(shapes.q);
      for (int layer = 0; layer < site.num_layers; ++layer)
        options.slots[name].push_back(
            {q, has_keys ? slot(shapes.k) : nullptr, has_keys ? slot(shapes.v) : nullptr});
    }
    return make_attention_backend(spec, options);
  };
  for (const PiConfig& config : tiny_pis()) {
    const PolicyInput given = input(2, 30);
    const FlowPath noise = path();
    EXPECT_EQ(runner(config, own).run_model(given, noise), runner(config).run_model(given, noise));
  }
  EXPECT_FALSE(memory.empty());
}

TEST_P(PiModels, Fp8WeightsStayClose) {
  EngineOptions options = on_target();
  options.weights = WeightMode::fp8;
  PolicyRunner quantised = runner(tiny_pi(true), options);
  const PolicyInput given = input(3, 40);
  const FlowPath noise = path();
  const double distance =
      relative_distance(quantised.run_model(given, noise), runner(tiny_pi(true)).run_model(given, noise));
  EXPECT_THAT(distance, ::testing::AllOf(::testing::Gt(0), ::testing::Lt(0x1p-4)));
  EXPECT_THAT(quantised.status().quantised, ::testing::ElementsAre("fp8"));
}

}  // namespace
}  // namespace ratoon
