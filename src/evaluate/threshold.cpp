#include "evaluate/threshold.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace ratoon {
namespace {

constexpr double kSignificance = 0.05;

// The chance of so few errors at this rate, which must be above the cutoff's own.
double binomial_tail(const Cutoff& cutoff, double rate) {
  const double wrong = cutoff.errors, right = cutoff.rows - cutoff.errors;
  double term = std::exp(std::lgamma(wrong + right + 1) - std::lgamma(wrong + 1) - std::lgamma(right + 1) +
                         wrong * std::log(rate) + right * std::log1p(-rate));
  double total = 0;
  // Below the mean each term is smaller than the last, so the sum can stop early.
  for (int errors = cutoff.errors; errors >= 0 && term > total * 1e-16; --errors) {
    total += term;
    term *= errors * (1 - rate) / ((cutoff.rows - errors + 1) * rate);
  }
  return total;
}

template <class Test>
std::optional<Cutoff> widest(std::span<const Cutoff> cutoffs, Test passes) {
  const auto found = std::find_if(cutoffs.rbegin(), cutoffs.rend(), passes);
  return found == cutoffs.rend() ? std::nullopt : std::optional(*found);
}

}  // namespace

Guess::Guess(std::span<const double> probabilities, int gold)
    : option(static_cast<int>(std::ranges::max_element(probabilities) - probabilities.begin())),
      confidence(probabilities[option]),
      right(option == gold) {}

std::vector<Cutoff> cutoffs_of(std::vector<Guess> guesses) {
  std::ranges::sort(guesses, std::greater{}, &Guess::confidence);
  std::vector<Cutoff> cutoffs;
  int rows = 0, errors = 0;
  for (const Guess& guess : guesses) {
    ++rows;
    if (!guess.right) ++errors;
    if (!cutoffs.empty() && cutoffs.back().threshold == guess.confidence) cutoffs.pop_back();
    cutoffs.push_back({guess.confidence, rows, errors});
  }
  return cutoffs;
}

std::optional<Cutoff> cutoff_at(std::span<const Cutoff> cutoffs, double threshold) {
  return widest(cutoffs, [&](const Cutoff& cutoff) { return cutoff.threshold >= threshold; });
}

std::optional<Cutoff> best_cutoff(std::span<const Cutoff> cutoffs, double target_error) {
  return widest(cutoffs, [&](const Cutoff& cutoff) { return cutoff.error() <= target_error; });
}

std::optional<Cutoff> safe_cutoff(std::span<const Cutoff> cutoffs, double target_error) {
  return widest(cutoffs, [&](const Cutoff& cutoff) {
    return cutoff.error() < target_error && binomial_tail(cutoff, target_error) <= kSignificance;
  });
}

}  // namespace ratoon
