#pragma once

#include <cmath>
#include <vector>

#include "ratoon/attention.h"

namespace ratoon::test {

// Attention as it is defined, in float64. Writes the span's rows of `out`.
inline void attend_exactly(const SiteSpec& site, const AttentionSpan& span, const float* q, const float* k,
                           const float* v, double* out, int state_keys = 1 << 30) {
  std::vector<int> rows;
  for (const RowRun run : span.keys) {
    for (int i = 0; i < run.count; ++i) rows.push_back(run.first + i);
  }
  const int keys = static_cast<int>(rows.size());
  const int size = site.head_dim;
  for (int i = 0; i < span.queries.count * site.num_q_heads; ++i) {
    const int token = i / site.num_q_heads;
    const int kv_head = i % site.num_q_heads / (site.num_q_heads / site.num_kv_heads);
    const int position = keys - span.queries.count + token;
    const int own = (span.queries.first * site.num_q_heads + i) * size;
    std::vector<double> mixed(size);
    double* sums = mixed.data();
    double total = 0;
    for (int key = 0; key < keys; ++key) {
      if (site.causal && key > position) continue;
      if (site.sliding_window &&
          (position - key > *site.sliding_window || key - position > site.window_right))
        continue;
      if (token == 0 && key >= state_keys) continue;
      const int other = (rows[key] * site.num_kv_heads + kv_head) * size;
      double score = 0;
      for (int d = 0; d < size; ++d) score += double{q[own + d]} * k[other + d];
      const double weight = std::exp(score * *site.scale);
      for (int d = 0; d < size; ++d) sums[d] += weight * v[other + d];
      total += weight;
    }
    for (int d = 0; d < size; ++d) out[own + d] = sums[d] / total;
  }
}

}  // namespace ratoon::test
