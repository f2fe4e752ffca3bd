// The model behind a Correction, and its penalised likelihood.
#pragma once

#include <span>
#include <vector>

#include "decide/calibration.h"
#include "evaluate/labelled.h"
#include "evaluate/minimise.h"

namespace ratoon {

// An option's logit is slope * (its log-probability - its mean log-probability) + its offset. Taking out the
// mean needs no labels, and removes a model's liking for a position however strong, so the offsets can be
// kept small. `weights` are the offsets and then the slope, which is 1 / temperature.
class LogitModel {
 public:
  // Rows are then named by their places here.
  explicit LogitModel(std::span<const LabelledAnswer* const> observations);

  // Weights that saturate no probability.
  std::vector<double> first_weights() const;

  // The best for these rows, with a ridge of this strength on the offsets. `weights` is only where to start.
  std::vector<double> fit(std::span<const int> rows, double strength, std::vector<double> weights) const;

  Correction correction(std::span<const double> weights) const;

 private:
  LocalShape loss(std::span<const int> rows, std::span<const double> weights) const;
  void add_penalty(LocalShape& shape, double strength, std::span<const double> weights) const;

  std::size_t options_;
  std::vector<int> gold_;
  std::vector<double> means_;    // by option; they sum to 0
  std::vector<double> centred_;  // by row and option; each row sums to 0
};

}  // namespace ratoon
