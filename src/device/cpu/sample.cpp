#include <algorithm>
#include <array>
#include <cmath>

#include "device/cpu/cpu_device.h"

namespace ratoon::cpu {
namespace {

// The lowest logit that the filters keep.
float lowest_kept(std::span<const float> logits, float peak, const SamplingRule& rule) {
  // Below this no noise can lift a token to the top.
  float lowest = peak - 30 * rule.temperature;
  if (rule.top_k > 0 || rule.top_p < 1) {
    std::vector<float> kept;
    std::ranges::copy_if(logits, std::back_inserter(kept), [&](float logit) { return logit >= lowest; });
    if (rule.top_k > 0 && rule.top_k < std::ssize(kept)) {
      std::ranges::nth_element(kept, kept.begin() + rule.top_k - 1, std::greater());
      lowest = kept[rule.top_k - 1];
      std::erase_if(kept, [&](float logit) { return logit < lowest; });
    }
    if (rule.top_p < 1) {
      std::ranges::sort(kept, std::greater());
      std::vector<double> sums;
      sums.reserve(kept.size());
      double sum = 0;
      for (const float logit : kept) sums.push_back(sum += std::exp((logit - peak) / rule.temperature));
      lowest = kept[std::ranges::lower_bound(sums, rule.top_p * sum) - sums.begin()];
    }
  }
  return rule.min_p > 0 ? std::max(lowest, peak + rule.temperature * std::log(rule.min_p)) : lowest;
}

// NaN if any logit is.
float peak_logit(std::span<const float> logits) {
  // Explicit lanes let the compiler use vectors.
  constexpr std::size_t kLanes = 16;
  std::array<float, kLanes> peaks;
  std::array<int, kLanes> spoilt{};
  peaks.fill(-INFINITY);
  const auto take = [&](std::size_t lane, float logit) {
    peaks[lane] = logit > peaks[lane] ? logit : peaks[lane];
    spoilt[lane] |= std::isnan(logit) ? -1 : 0;
  };
  std::size_t i = 0;
  for (; i + kLanes <= logits.size(); i += kLanes) {
    for (std::size_t lane = 0; lane < kLanes; ++lane) take(lane, logits[i + lane]);
  }
  for (; i < logits.size(); ++i) take(0, logits[i]);
  return std::ranges::min(spoilt) < 0 ? NAN : std::ranges::max(peaks);
}

int draw(std::span<const float> logits, const SamplingRule& rule, int position) {
  const float peak = peak_logit(logits);
  if (!std::isfinite(peak)) return -1;
  int best = static_cast<int>(std::find(logits.begin(), logits.end(), peak) - logits.begin());
  if (rule.temperature == 0) return best;
  const float lowest = lowest_kept(logits, peak, rule);
  float best_score = -INFINITY;
  for (int token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < lowest) continue;
    const float score =
        (logits[token] - peak) / rule.temperature - std::log(-std::log1p(-rule.uniform(position, token)));
    if (score <= best_score) continue;
    best_score = score;
    best = token;
  }
  return best;
}

}  // namespace

void CpuDevice::penalise(Tensor logits, std::span<const Penalty> penalties) {
  for (const Penalty& penalty : penalties) {
    auto* logit = static_cast<float*>(logits.at(penalty.row, penalty.token));
    *logit = penalty.applied_to(*logit);
  }
}

void CpuDevice::accept(Indices guesses, const int* drawn, Tensor states, int* count, Tensor kept) {
  *count = static_cast<int>(std::mismatch(guesses.begin(), guesses.end(), drawn).second - drawn);
  copy(states.at(*count), kept.data, kept.row_bytes());
}

void CpuDevice::sample(Tensor logits, const RowDraw* draws, int* tokens) {
  for_rows(logits.rows, logits.cols, [&](int row) {
    const std::span values(static_cast<float*>(logits.at(row)), logits.cols);
    for (int token = 0; draws[row].allowed != nullptr && token < logits.cols; ++token) {
      if (draws[row].forbids(token)) values[token] = -INFINITY;
    }
    const int token = draw(values, draws[row].rule, draws[row].position);
    tokens[row] = token < 0 ? draws[row].fallback : token;
  });
}

}  // namespace ratoon::cpu
