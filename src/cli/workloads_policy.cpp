#include "cli/workloads_policy.h"

#include <random>

#include "core/stopwatch.h"
#include "models/pi.h"

namespace ratoon {

std::optional<PolicyWorkload> PolicyWorkload::parse(const std::string& name) {
  if (name == "pi05-libero")
    return {{{.adaptive = true, .min_views = 2, .max_views = 2, .max_tokens = 48, .chunk_length = 10}}};
  if (name == "pi05-aloha") return {{{.adaptive = true, .min_views = 3, .max_tokens = 200}}};
  if (name == "pi0-aloha") return {{{.min_views = 3, .max_tokens = 1}}};
  return {};
}

std::vector<double> PolicyWorkload::measure(PolicyRunner& runner, int runs) const {
  std::mt19937 random;
  const auto draw = [&](int count) {
    std::vector<float> values(count);
    for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
    return values;
  };
  const int chunk = config.chunk_length * config.action_width;
  std::vector<double> times;
  for (int run = runner.device().is_gpu() ? -3 : -1; run < runs; ++run) {
    PiInput input{config.max_views, draw(3 * config.max_views * config.vision.side * config.vision.side),
                  std::vector<Token>(config.max_tokens), draw(config.state_width)};
    for (Token& token : input.tokens) token = static_cast<Token>(random() % config.vocab);
    const FlowPath path{draw(chunk), draw(chunk),
                        std::vector<float>(std::size_t{1} * config.steps * config.chunk_length)};
    const Stopwatch watch;
    runner.run_model(input, path);
    if (run >= 0) times.push_back(watch.elapsed_ms());
  }
  return times;
}

}  // namespace ratoon
