#pragma once

#include <optional>
#include <string>
#include <vector>

#include "policy/policy_runner.h"

namespace ratoon {

// One inference of a robot policy, from resized pixels and token ids to the model's chunk.
struct PolicyWorkload {
  PiConfig config;

  // pi05-libero, pi05-aloha or pi0-aloha.
  static std::optional<PolicyWorkload> parse(const std::string& name);

  // Each run has other inputs.
  std::vector<double> measure(PolicyRunner& runner, int runs) const;
};

}  // namespace ratoon
