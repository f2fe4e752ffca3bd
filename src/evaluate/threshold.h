// Which answers are sure enough to need no review.
#pragma once

#include <optional>
#include <span>
#include <vector>

namespace ratoon {

// The answer that some probabilities give: the first of the most probable options.
struct Guess {
  Guess(std::span<const double> probabilities, int gold);

  int option;
  double confidence;
  bool right;
};

// The rows whose confidence is at least `threshold`, and how many of them are wrong.
struct Cutoff {
  double threshold = 0;
  int rows = 0, errors = 0;

  double error() const { return static_cast<double>(errors) / rows; }
};

// One for each distinct confidence, highest first.
std::vector<Cutoff> cutoffs_of(std::vector<Guess> guesses);

// What a threshold lets through. Nothing if that is no row.
std::optional<Cutoff> cutoff_at(std::span<const Cutoff> cutoffs, double threshold);

// The widest whose error on these very rows is within the target.
std::optional<Cutoff> best_cutoff(std::span<const Cutoff> cutoffs, double target_error);

// The widest whose error is within the target at its one-sided 95% Clopper-Pearson bound.
std::optional<Cutoff> safe_cutoff(std::span<const Cutoff> cutoffs, double target_error);

}  // namespace ratoon
