#include "evaluate/fit.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <utility>

#include "evaluate/logit_model.h"
#include "evaluate/threshold.h"

namespace ratoon {
namespace {

constexpr int kFolds = 5;
constexpr std::array kStrengths = {64.0, 16.0, 4.0, 1.0, 0.25, 0.0625};
// The best strength describes the offsets and not the number of rows, so a sample is enough to find it.
constexpr int kRowsForStrength = 4000;

std::vector<int> first_rows(int count) {
  std::vector<int> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

// Gives `take` each of the first `count` rows' gold label, and its probabilities by a fit that never saw its
// text.
template <class Take>
void cross_validate(const LogitModel& model, const RowSplit& split, int count, double strength,
                    const std::vector<double>& start, Take take) {
  for (int fold = 0; fold < kFolds; ++fold) {
    std::vector<int> seen, unseen;
    for (int row = 0; row < count; ++row) (split.texts[row] % kFolds == fold ? unseen : seen).push_back(row);
    const Correction correction = model.correction(model.fit(seen, strength, start));
    for (const int row : unseen)
      take(split.fitted[row]->gold, correction.apply(split.fitted[row]->probabilities));
  }
}

struct Ridge {
  double strength = 0;
  std::vector<double> weights;  // of the sample, from which a fit to all rows is quick
};

Ridge choose_ridge(const LogitModel& model, const RowSplit& split) {
  const int count = std::min(static_cast<int>(split.fitted.size()), kRowsForStrength);
  std::vector<double> weights = model.first_weights();
  Ridge best;
  double least_loss = HUGE_VAL;
  for (const double strength : kStrengths) {
    weights = model.fit(first_rows(count), strength, std::move(weights));
    double loss = 0;
    cross_validate(model, split, count, strength, weights,
                   [&](int gold, std::span<const double> probabilities) {
                     loss -= std::log(std::max(probabilities[gold], DBL_MIN));
                   });
    if (loss < least_loss) {
      least_loss = loss;
      best = {strength, weights};
    }
  }
  return best;
}

}  // namespace

Correction fit_correction(const RowSplit& split, double target_error) {
  const LogitModel model(split.fitted);
  const int count = static_cast<int>(split.fitted.size());
  const Ridge ridge = choose_ridge(model, split);
  const std::vector<double> weights = model.fit(first_rows(count), ridge.strength, ridge.weights);
  Correction correction = model.correction(weights);

  std::vector<Guess> guesses;
  cross_validate(
      model, split, count, ridge.strength, weights,
      [&](int gold, std::span<const double> probabilities) { guesses.emplace_back(probabilities, gold); });
  if (const auto cutoff = safe_cutoff(cutoffs_of(std::move(guesses)), target_error)) {
    correction.threshold = cutoff->threshold;
  }
  return correction;
}

}  // namespace ratoon
