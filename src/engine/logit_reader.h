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

// Turns final states into what is asked of their logits, in bounded scratch memory.
class LogitReader {
 public:
  LogitReader(Device& device, Loader& loader, const Matrix& head);

  std::vector<PickValue> read(Tensor states, std::span<const Pick> picks, double temperature);

  // A token for each of a few states, the first at `position`; -1 where the logits are not finite.
  std::vector<Token> draw(Tensor states, const SamplingRule& rule, int position,
                          std::span<const Penalty> penalties);
  std::vector<float> vocabulary(Tensor state);
  // Puts a state from the host where those two can read it.
  Tensor restore(std::span<const std::byte> state);

  [[noreturn]] void fail_not_finite() const;

 private:
  std::vector<float> picked_logits(Tensor states, std::span<const Pick> picks);
  // `states` has room for padding after it.
  Tensor project(Tensor states);

  Device& device_;
  Matrix head_;
  OwnedTensor lists_;  // holds ints or penalties
  OwnedTensor results_;
  OwnedTensor states_, logits_;
};

}  // namespace ratoon
