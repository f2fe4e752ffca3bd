#pragma once

#include <functional>
#include <string>

#include "policy/processor.h"

namespace ratoon::openpi {

// What the protocol needs of a loaded policy.
struct ServedPolicy {
  std::string name;
  RequestKeys keys;
  int chunk_length = 0, action_size = 0, noise_size = 0, image_size = 0;
  std::string default_prompt;
  std::vector<double> reset_pose;
  // As Policy::infer, from any thread.
  std::function<Inference(const Observation&, const InferOptions&)> infer;
};

}  // namespace ratoon::openpi
