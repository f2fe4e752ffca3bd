#pragma once

#include <functional>
#include <string>

#include "policy/policy_outline.h"

namespace ratoon {

// What the protocols need of a loaded policy.
struct ServedPolicy {
  std::string name;
  RequestKeys keys;
  int chunk_length = 0, action_size = 0, noise_size = 0, image_size = 0;
  std::string default_prompt;
  std::vector<double> reset_pose;
  int noise_length = 0;
  std::optional<Modalities> modalities;  // of a policy that is served in GR00T's protocol instead
  // As Policy::infer, from any thread.
  std::function<Inference(const ObservationView&, const InferOptions&)> infer;
};

}  // namespace ratoon
