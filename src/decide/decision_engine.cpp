#include <utility>

#include "decide/decider.h"
#include "engine/engine.h"
#include "ratoon/decide.h"

namespace ratoon {

DecisionEngine DecisionEngine::from_pretrained(const std::string& model, const EngineOptions& engine,
                                               const CheckpointOptions& checkpoint) {
  check_options(engine);
  return DecisionEngine(std::make_unique<Impl>(ModelOutline::read(model, checkpoint), engine));
}

DecisionEngine::DecisionEngine(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
DecisionEngine::DecisionEngine(DecisionEngine&&) noexcept = default;
DecisionEngine& DecisionEngine::operator=(DecisionEngine&&) noexcept = default;
DecisionEngine::~DecisionEngine() = default;

Decision DecisionEngine::decide(const Workflow& workflow, const DecideRequest& request,
                                const DecideOptions& options) {
  return impl_->decide(impl_->prepare(make_query(workflow, request), options));
}

int DecisionEngine::max_context() const { return impl_->max_context(); }

}  // namespace ratoon
