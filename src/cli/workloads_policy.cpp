#include "cli/workloads_policy.h"

#include <random>

#include "checkpoint/config.h"
#include "core/stopwatch.h"
#include "device/device.h"
#include "models/pi06_config.h"
#include "policy/groot_family.h"
#include "policy/pi_family.h"

namespace ratoon {
namespace {

std::vector<float> zero_floats(int count) { return std::vector<float>(count); }

PolicyWorkload pi_workload(const PiConfig& c) {
  const int chunk = c.chunk_length * c.action_width;
  return {pi_family(c),
          {c.max_views, Unfilled<float>(std::size_t{3} * c.max_views * c.vision.side * c.vision.side, 0),
           std::vector<Token>(c.max_tokens), zero_floats(c.state_width)},
          {zero_floats(chunk), zero_floats(chunk), zero_floats(c.steps * c.chunk_length)}};
}

// One square view, among text.
PolicyWorkload groot_workload(const GrootConfig& c, int side) {
  const int pixels = side * c.vision.token_side();
  return {groot_family(c, c.horizon),
          {1,
           Unfilled<float>(std::size_t{3} * pixels * pixels, 0),
           std::vector<Token>(c.max_tokens),
           zero_floats(c.state_width),
           {{side, side, 4}}},
          {zero_floats(c.horizon * c.action_width)}};
}

// Gemma 3 4B. The expert's widths are not published; Pi0.5's, at this depth, give the stated 860M parameters.
constexpr const char* kPi06 = R"({
    "text_config": {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34,
                    "rope_scaling": {"rope_type": "linear", "factor": 8}},
    "vision_config": {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27,
                      "num_attention_heads": 16, "image_size": 448, "patch_size": 14},
    "mm_tokens_per_image": 256, "expert_config": {"hidden_size": 1024, "intermediate_size": 4096},
    "window": "none", "action_width": 32, "flow_steps": 5})";

}  // namespace

std::optional<PolicyWorkload> PolicyWorkload::parse(const std::string& name) {
  if (name == "pi05-libero")
    return pi_workload(
        {.adaptive = true, .min_views = 2, .max_views = 2, .max_tokens = 48, .chunk_length = 10});
  if (name == "pi05-aloha") return pi_workload({.adaptive = true, .min_views = 3, .max_tokens = 200});
  if (name == "pi0-aloha") return pi_workload({.min_views = 3, .max_tokens = 1});
  if (name == "pi06-shape")
    return pi_workload(with_pi06_shape({.min_views = 3, .max_tokens = 200}, Config::parse(kPi06, name)));
  if (name == "groot-n17") return groot_workload({}, 8);
  if (name == "groot-n16") return groot_workload(GrootConfig::released_n1_6(), 9);
  return {};
}

std::vector<double> PolicyWorkload::measure(PolicyRunner& runner, int runs) const {
  constexpr Token kWords = 100'000;  // every policy's vocabulary has as many
  std::mt19937 random;
  PolicyInput given = input;
  FlowPath start = path;
  std::vector<double> times;
  for (int run = runner.device().is_gpu() ? -3 : -1; run < runs; ++run) {
    for (const std::span<float> values :
         {std::span(given.pixels), std::span(given.state), std::span(start.noise)}) {
      for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
    }
    for (Token& token : given.tokens) token = static_cast<Token>(random() % kWords);
    const Stopwatch watch;
    runner.run_model(given, start);
    if (run >= 0) times.push_back(watch.elapsed_ms());
  }
  return times;
}

}  // namespace ratoon
