#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/weights.h"
#include "policy/policy_family.h"

namespace ratoon {

// What GR00T's clients are told of an embodiment.
struct Modalities {
  std::string json;
  std::vector<StatePart> actions;  // the groups of an action's columns, in order
};

// A policy's checkpoint, checked, with its weights not yet read.
struct PolicyOutline {
  std::string name;
  std::shared_ptr<const PolicyFamily> family;
  std::shared_ptr<const Processor> processor;
  std::shared_ptr<const Weights> weights;  // by its model's names, with any adapter merged
  std::vector<double> reset_pose;
  std::vector<std::string> warnings;
  std::optional<Modalities> modalities;

  // Refuses what it can from the small files, before it fetches the weights.
  static PolicyOutline read(const std::string& model, const PolicyOptions& policy,
                            const CheckpointOptions& checkpoint);
};

// Whether `model` is a policy and no language model. It fetches small files at most.
bool is_policy(const std::string& model, const CheckpointOptions& checkpoint);

}  // namespace ratoon
