#include "policy/groot_family.h"

#include "models/groot.h"
#include "policy/flow_runner.h"
#include "policy/guidance.h"

namespace ratoon {
namespace {

class GrootFamily final : public PolicyFamily {
 public:
  GrootFamily(GrootConfig config, int chunk_length) : c_(std::move(config)), chunk_length_(chunk_length) {}

  PolicyShape shape() const override {
    return {.chunk_length = chunk_length_,
            .noise_size = c_.action_width,
            .dropped_rows = c_.horizon - chunk_length_};
  }

  FlowPath path(const InferOptions& options, const Processor& processor,
                const ObservationView& observation) const override {
    if (options.continuation)
      processor.to_model(options.continuation->previous_actions, observation);  // refuses
    return {noise_for(options, c_.horizon, c_.action_width)};
  }

  std::unique_ptr<PolicyModel> load(const Weights& weights, const EngineOptions& options) const override {
    const auto make = [&](Loader& loader) {
      std::unique_ptr<FlowModel> model = load_groot(loader, c_);
      weights.require_all_checked();
      return model;
    };
    return load_flow_model(make, weights, options);
  }

 private:
  GrootConfig c_;
  int chunk_length_;
};

}  // namespace

std::shared_ptr<const PolicyFamily> groot_family(const GrootConfig& config, int chunk_length) {
  return std::make_shared<GrootFamily>(config, chunk_length);
}

}  // namespace ratoon
