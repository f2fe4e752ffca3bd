#include "ratoon/policy.h"

#include "policy/policy_runner.h"

namespace ratoon {

struct Policy::Impl {
  Impl(PolicyOutline outline, const EngineOptions& engine) : runner(std::move(outline), engine) {}

  const Processor& processor() const { return *runner.outline().processor; }

  PolicyRunner runner;
};

PolicyRunner& PolicyRunner::of(Policy& policy) { return policy.impl_->runner; }

Policy Policy::from_pretrained(const std::string& model, const PolicyOptions& policy,
                               const EngineOptions& engine, const CheckpointOptions& checkpoint) {
  check_policy_engine(engine);
  return Policy(std::make_unique<Impl>(PolicyOutline::read(model, policy, checkpoint), engine));
}

Policy::Policy(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Policy::Policy(Policy&&) noexcept = default;
Policy& Policy::operator=(Policy&&) noexcept = default;
Policy::~Policy() = default;

Inference Policy::infer(const Observation& observation, const InferOptions& options) {
  return impl_->runner.infer(ObservationView::of(observation), options);
}

std::vector<Camera> Policy::cameras() const { return impl_->processor().keys().cameras; }

std::vector<StatePart> Policy::state_parts() const { return impl_->processor().keys().state; }

int Policy::state_size() const { return impl_->processor().keys().state_size(); }

std::vector<StatePart> Policy::action_parts() const {
  const std::optional<Modalities>& modalities = impl_->runner.outline().modalities;
  return modalities ? modalities->actions : std::vector<StatePart>{{"actions", action_size()}};
}

int Policy::action_size() const { return impl_->processor().action_size(); }

int Policy::chunk_length() const { return impl_->runner.outline().family->shape().chunk_length; }

std::vector<std::string> Policy::warnings() const { return impl_->runner.outline().warnings; }

int Policy::noise_size() const { return impl_->runner.outline().family->shape().noise_size; }

int Policy::noise_length() const { return impl_->runner.outline().family->shape().noise_length(); }

}  // namespace ratoon
