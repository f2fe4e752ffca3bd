#include "evaluate/logit_model.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <utility>

namespace ratoon {
namespace {

constexpr double kLeastSlope = 1e-3, kMostSlope = 100;
// Only enough to settle the slope at 1 when the rows say nothing about it.
constexpr double kSlopeStrength = 1e-3;

double average(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

}  // namespace

LogitModel::LogitModel(std::span<const LabelledAnswer* const> observations)
    : options_(observations.front()->probabilities.size()), means_(options_) {
  centred_.reserve(observations.size() * options_);
  for (const LabelledAnswer* seen : observations) {
    gold_.push_back(seen->gold);
    for (const double probability : seen->probabilities)
      centred_.push_back(std::log(std::max(probability, DBL_MIN)));
    const std::span<double> row = std::span(centred_).last(options_);
    const double mean = average(row);
    for (std::size_t i = 0; i < options_; ++i) {
      row[i] -= mean;
      means_[i] += row[i];
    }
  }
  for (double& mean : means_) mean /= static_cast<double>(observations.size());
  for (std::size_t start = 0; start < centred_.size(); start += options_) {
    for (std::size_t i = 0; i < options_; ++i) centred_[start + i] -= means_[i];
  }
}

std::vector<double> LogitModel::first_weights() const {
  const double spread =
      std::sqrt(inner_product_of(centred_, centred_) / static_cast<double>(centred_.size()));
  std::vector<double> weights(options_);
  weights.push_back(1 / std::max(spread, 1.0));
  return weights;
}

std::vector<double> LogitModel::fit(std::span<const int> rows, double strength,
                                    std::vector<double> weights) const {
  bool slope_is_fixed = false;
  const auto objective = [&](std::span<const double> point) {
    LocalShape shape = loss(rows, point);
    add_penalty(shape, strength, point);
    if (slope_is_fixed) shape.gradient.back() = 0;
    return shape;
  };
  weights = minimise(objective, std::move(weights));
  if (weights.back() >= kLeastSlope && weights.back() <= kMostSlope) return weights;
  // The objective is convex, so its lowest point within the bounds is on the bound that was crossed.
  weights.back() = std::clamp(weights.back(), kLeastSlope, kMostSlope);
  slope_is_fixed = true;
  return minimise(objective, std::move(weights));
}

Correction LogitModel::correction(std::span<const double> weights) const {
  const double slope = weights.back(), mean = average(weights.first(options_));
  Correction correction{.temperature = 1 / slope};
  for (std::size_t i = 0; i < options_; ++i)
    correction.biases.push_back(weights[i] - mean - slope * means_[i]);
  return correction;
}

// One row's worth of the labels is spread evenly over the options. So neither an option that is never right
// nor a model that is never wrong leads to more certainty than this many rows can give.
LocalShape LogitModel::loss(std::span<const int> rows, std::span<const double> weights) const {
  const auto count = static_cast<double>(rows.size());
  const double trust = count / (count + 1), slope = weights.back();
  LocalShape shape{.value = -trust * average(weights.first(options_)),
                   .gradient = std::vector(options_ + 1, -trust / static_cast<double>(options_)),
                   .curvature = std::vector(options_ + 1, 0.0)};
  shape.gradient.back() = 0;
  std::vector<double> terms(options_);
  for (const int row : rows) {
    const std::span<const double> inputs = std::span(centred_).subspan(row * options_, options_);
    const int gold = gold_[row];
    for (std::size_t i = 0; i < options_; ++i) terms[i] = slope * inputs[i] + weights[i];
    const double peak = std::ranges::max(terms), gold_logit = terms[gold];
    for (double& term : terms) term = std::exp(term - peak);
    const double total = std::accumulate(terms.begin(), terms.end(), 0.0), scale = 1 / total;
    double mean = 0, square = 0;
    for (std::size_t i = 0; i < options_; ++i) {
      const double probability = terms[i] * scale;
      shape.gradient[i] += probability;
      shape.curvature[i] += probability * (1 - probability);
      mean += probability * inputs[i];
      square += probability * inputs[i] * inputs[i];
    }
    shape.value += peak + std::log(total) - trust * gold_logit;
    shape.gradient[gold] -= trust;
    shape.gradient.back() += mean - trust * inputs[gold];
    shape.curvature.back() += std::max(square - mean * mean, 0.0);
  }
  return shape;
}

// The means may be a true knowledge of which options are common. So the ridge pulls the offsets toward the
// multiple of the means that suits them, which has a ridge of strength 1 of its own.
void LogitModel::add_penalty(LocalShape& shape, double strength, std::span<const double> weights) const {
  const double multiple =
      inner_product_of(means_, weights) / (inner_product_of(means_, means_) + 1 / strength);
  // A shift of all offsets changes nothing. Were it penalised, the search would spend most of its steps on
  // it.
  const double shift = average(weights.first(options_));
  for (std::size_t i = 0; i < options_; ++i) {
    const double rest = weights[i] - shift - multiple * means_[i];
    shape.value += strength * rest * rest / 2;
    shape.gradient[i] += strength * rest;
    shape.curvature[i] += strength;
  }
  const double tilt = weights.back() - 1;
  shape.value += (multiple * multiple + kSlopeStrength * tilt * tilt) / 2;
  shape.gradient.back() += kSlopeStrength * tilt;
  shape.curvature.back() += kSlopeStrength;
}

}  // namespace ratoon
