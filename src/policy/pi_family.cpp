#include "policy/pi_family.h"

#include "models/pi.h"
#include "policy/flow_runner.h"
#include "policy/guidance.h"

namespace ratoon {
namespace {

class PiFamily final : public PolicyFamily {
 public:
  explicit PiFamily(const PiConfig& config) : c_(config) {}

  PolicyShape shape() const override { return {c_.chunk_length, c_.action_width, c_.vision.side}; }

  FlowPath path(const InferOptions& options, const Processor& processor,
                const ObservationView& observation) const override {
    return flow_path(options, c_, processor, observation);
  }

  std::unique_ptr<PolicyModel> load(const Weights& weights, const EngineOptions& options) const override {
    return load_flow_model([&](Loader& loader) { return std::make_unique<Pi>(c_, loader); }, weights,
                           options);
  }

 private:
  PiConfig c_;
};

}  // namespace

std::shared_ptr<const PolicyFamily> pi_family(const PiConfig& config) {
  return std::make_shared<PiFamily>(config);
}

}  // namespace ratoon
