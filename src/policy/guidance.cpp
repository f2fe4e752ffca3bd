#include "policy/guidance.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "core/error.h"

namespace ratoon {
namespace {

constexpr int kUsualHorizon = 10;

// Box and Muller's method. The standard leaves its own distribution's open, and a seed must keep its meaning.
std::vector<float> normal_noise(std::uint64_t seed, std::size_t count) {
  std::mt19937_64 random(seed);
  const auto uniform = [&] { return static_cast<double>((random() >> 11) + 1) * 0x1p-53; };
  std::vector<float> noise(count);
  for (float& value : noise) {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    value = static_cast<float>(radius * std::cos(2 * std::numbers::pi * uniform()));
  }
  return noise;
}

// 1 for an action that will have been executed, and 0 from the horizon on.
double row_weight(int row, int delay, int horizon, ChunkSchedule schedule) {
  if (row >= horizon) return 0;
  if (row < delay || schedule == ChunkSchedule::ones) return 1;
  if (schedule == ChunkSchedule::zeros) return 0;
  const double linear = (horizon - row) / (horizon - delay + 1.0);
  return schedule == ChunkSchedule::linear ? linear : linear * std::expm1(linear) / std::expm1(1);
}

void check_continuation(const Continuation& last, int chunk_length) {
  if (std::ssize(last.previous_actions) > chunk_length) {
    fail("previous_actions: must have at most a chunk's {} rows, got {}", chunk_length,
         last.previous_actions.size());
  }
  if (last.inference_delay < 0 || last.inference_delay > chunk_length)
    fail("inference_delay: counts control steps, from 0 to a chunk's {}, got {}", chunk_length,
         last.inference_delay);
  if (const int horizon = last.execution_horizon.value_or(1); horizon < 1)
    fail("execution_horizon: must be 1 or more, got {}", horizon);
  if (const double weight = last.max_guidance_weight.value_or(1); !std::isfinite(weight) || weight <= 0)
    fail("max_guidance_weight: must be a positive number, got {}", weight);
}

}  // namespace

std::vector<float> noise_for(const InferOptions& options, int rows, int cols) {
  const std::size_t count = std::size_t{1} * rows * cols;
  thread_local std::random_device entropy;  // which is slow to open in a virtual machine
  if (options.noise.empty()) return normal_noise(options.seed ? *options.seed : entropy(), count);
  if (options.seed) fail("noise: does not go with a seed");
  if (options.noise.size() != count) {
    fail("noise: must have {} rows of {} numbers, got {} numbers", rows, cols, options.noise.size());
  }
  const auto bad = std::ranges::find_if_not(options.noise, [](float value) { return std::isfinite(value); });
  if (bad != options.noise.end()) fail("noise: must be finite, got {}", *bad);
  return options.noise;
}

std::string continuation_warning(const InferOptions& options) {
  if (!options.continuation) return "";
  const Continuation& last = *options.continuation;
  if (last.inference_delay <= last.execution_horizon.value_or(kUsualHorizon)) return "";
  return "inference_delay is beyond execution_horizon, so no action that is executed joins the last chunk; "
         "raise the horizon";
}

FlowPath flow_path(const InferOptions& options, const PiConfig& config, const Processor& processor,
                   const ObservationView& observation) {
  FlowPath path{noise_for(options, config.chunk_length, config.action_width)};
  if (options.continuation) {
    const Continuation& last = *options.continuation;
    check_continuation(last, config.chunk_length);
    path.target = processor.to_model(last.previous_actions, observation);
    const int horizon = std::min(last.execution_horizon.value_or(kUsualHorizon),
                                 static_cast<int>(last.previous_actions.size()));
    // A pull of more than the number of steps overshoots.
    const double most = last.max_guidance_weight.value_or(std::min(10, config.steps));
    const ChunkSchedule schedule = last.schedule.value_or(ChunkSchedule::linear);
    for (int step = 0; step < config.steps; ++step) {
      const double t = flow_time(step, config.steps);
      const double strength = step == 0 ? most : std::min(most, (t * t + (1 - t) * (1 - t)) / (t * (1 - t)));
      for (int row = 0; row < config.chunk_length; ++row)
        path.pulls.push_back(
            static_cast<float>(strength * row_weight(row, last.inference_delay, horizon, schedule)));
    }
  }
  path.target.resize(path.noise.size());
  path.pulls.resize(std::size_t{1} * config.steps * config.chunk_length);
  return path;
}

}  // namespace ratoon
