#include "evaluate/minimise.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <utility>

namespace ratoon {
namespace {

// For a log-likelihood, both are a tiny part of a standard error. The second keeps clear of a long sum's
// rounding.
constexpr double kLeastGain = 1e-8, kLeastRelativeGain = 1e-11;
constexpr int kMostSteps = 500, kMostHalvings = 40;
constexpr std::size_t kStepsRemembered = 12;

// A step, and what it did to the gradient.
struct Secant {
  std::vector<double> step, change;
  double product = 0;
};

void add_multiple(std::vector<double>& to, double factor, std::span<const double> values) {
  for (std::size_t i = 0; i < to.size(); ++i) to[i] += factor * values[i];
}

// The gradient over an estimate of the Hessian. Starting that from the diagonal evens out rare and common
// options.
std::vector<double> uphill_step(const LocalShape& here, const std::deque<Secant>& history) {
  std::vector<double> step = here.gradient, weights(history.size());
  for (std::size_t i = history.size(); i-- > 0;) {
    weights[i] = inner_product_of(history[i].step, step) / history[i].product;
    add_multiple(step, -weights[i], history[i].change);
  }
  for (std::size_t i = 0; i < step.size(); ++i) step[i] /= here.curvature[i];
  for (std::size_t i = 0; i < history.size(); ++i) {
    add_multiple(step, weights[i] - inner_product_of(history[i].change, step) / history[i].product,
                 history[i].step);
  }
  return step;
}

}  // namespace

std::vector<double> minimise(const std::function<LocalShape(std::span<const double>)>& function,
                             std::vector<double> point) {
  LocalShape here = function(point);
  std::deque<Secant> history;
  for (int steps = 0; steps < kMostSteps; ++steps) {
    const std::vector<double> uphill = uphill_step(here, history);
    const double gain = inner_product_of(uphill, here.gradient);
    if (gain < std::max(kLeastGain, kLeastRelativeGain * std::abs(here.value))) break;

    std::vector<double> next;
    LocalShape there;
    double length = 1;
    for (int halvings = 0;; ++halvings, length /= 2) {
      if (halvings == kMostHalvings) return point;  // what is left to gain is lost in rounding
      next = point;
      add_multiple(next, -length, uphill);
      there = function(next);
      if (there.value < here.value - 1e-4 * length * gain) break;
    }

    Secant secant{next, there.gradient};
    add_multiple(secant.step, -1, point);
    add_multiple(secant.change, -1, here.gradient);
    secant.product = inner_product_of(secant.step, secant.change);
    if (secant.product > 0) history.push_back(std::move(secant));
    if (history.size() > kStepsRemembered) history.pop_front();
    point = std::move(next);
    here = std::move(there);
  }
  return point;
}

double inner_product_of(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace ratoon
