#include "policy/policy_runner.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/interrupt.h"
#include "core/stopwatch.h"
#include "device/cpu/machine.h"
#include "engine/engine.h"

namespace ratoon {

void check_policy_engine(const EngineOptions& options) {
  check_options(options);
  if (options.kv_cache != KvCache::automatic) fail("kv_cache: does not apply to a policy");
  if (options.max_context != 0) fail("max_context: does not apply to a policy");
  if (const EngineOptions usual;
      options.max_graphs != usual.max_graphs || options.graph_budget_mb != usual.graph_budget_mb)
    fail("max_graphs and graph_budget_mb: do not apply to a policy, which keeps every graph that it needs");
}

PolicyRunner::PolicyRunner(PolicyOutline outline, const EngineOptions& options)
    : outline_(std::move(outline)) {
  check_policy_engine(options);
  model_ = outline_.family->load(*outline_.weights, options);
  status_ = model_->status();
  // More would take longer to wake than they would save.
  constexpr int kMostResizers = 13;
  resizers_.emplace(std::min(options.threads > 0 ? options.threads : cpu::usable_cores(), kMostResizers));
}

PolicyInput PolicyRunner::prepare(const ObservationView& observation) {
  const auto lock = wait_for_turn(resizing_);
  return outline_.processor->prepare(observation, *resizers_);
}

GraphStats PolicyRunner::graph_stats() const {
  const auto lock = wait_for_turn(turn_);
  return model_->status().graphs;
}

std::vector<float> PolicyRunner::run_model(const PolicyInput& input, const FlowPath& path, PolicyTrace* trace,
                                           double* model_ms) {
  const auto lock = wait_for_turn(turn_);
  const Stopwatch watch;
  if (trace != nullptr) *trace = {input};
  std::vector<float> chunk = model_->infer(input, path, trace);
  if (trace != nullptr) trace->stages["chunk"] = chunk;
  if (model_ms != nullptr) *model_ms = watch.elapsed_ms();
  return chunk;
}

Inference PolicyRunner::infer(const ObservationView& observation, const InferOptions& options,
                              PolicyTrace* trace) {
  const Processor& processor = *outline_.processor;
  resizers_->wake();  // which takes as long as drawing the noise
  const FlowPath path = outline_.family->path(options, processor, observation);
  const PolicyInput input = prepare(observation);
  double model_ms = 0;
  const std::vector<float> chunk = run_model(input, path, trace, &model_ms);
  Actions actions = processor.to_robot(chunk, observation);
  // Clients may take them as float32.
  const auto is_sound = [](double value) { return std::abs(value) <= std::numeric_limits<float>::max(); };
  for (const std::vector<double>& action : actions) {
    if (!std::ranges::all_of(action, is_sound))
      fail<Error>(
          "the policy gave an action that is not finite; check its weights and statistics, and the range of "
          "the state");
  }
  return {std::move(actions), model_ms};
}

}  // namespace ratoon
