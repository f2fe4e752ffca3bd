#pragma once

#include <span>
#include <vector>

#include "engine/pass.h"
#include "models/loader.h"

namespace ratoon {

// Both at the request's temperature.
struct PickValue {
  double logit = 0;
  double log_probability = 0;  // of a pick that is normalised
};

// Turns final states into the few logits that were asked for, in bounded scratch memory.
class LogitReader {
 public:
  LogitReader(Loader& loader, const Matrix& head);

  std::vector<PickValue> read(Device& device, Tensor states, std::span<const Pick> picks, double temperature);

 private:
  std::vector<float> picked_logits(Device& device, Tensor states, std::span<const Pick> picks);

  Matrix head_;
  OwnedTensor indices_;  // holds ints
  OwnedTensor results_;
  OwnedTensor states_, logits_;
};

}  // namespace ratoon
