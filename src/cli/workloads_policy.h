#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "policy/policy_runner.h"

namespace ratoon {

// One inference of a robot policy, from resized pixels and token ids to the model's chunk.
struct PolicyWorkload {
  std::shared_ptr<const PolicyFamily> family;
  // These have an inference's sizes. Each run draws other pixels, tokens, state and noise.
  PolicyInput input;
  FlowPath path;

  static std::optional<PolicyWorkload> parse(const std::string& name);

  std::vector<double> measure(PolicyRunner& runner, int runs) const;
};

}  // namespace ratoon
