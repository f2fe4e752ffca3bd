#pragma once

#include <span>
#include <vector>

#include "engine/pass.h"
#include "models/loader.h"

namespace ratoon {

// Turns final states into the few logits that were asked for, in bounded scratch memory.
class LogitReader {
 public:
  LogitReader(Loader& loader, const Matrix& head);

  // For each pick, logit / temperature; if it is normalised, less the log-sum-exp of all such values.
  std::vector<double> read(Device& device, Tensor states, std::span<const Pick> picks, double temperature);

 private:
  std::vector<float> picked_logits(Device& device, Tensor states, std::span<const Pick> picks);

  Matrix head_;
  OwnedTensor indices_;  // holds ints
  OwnedTensor results_;
  OwnedTensor states_, logits_;
};

}  // namespace ratoon
