// Where a GPU cuts a span's keys into pieces, and the room that the pieces' results need.
#pragma once

#include <algorithm>

#include "core/tensor.h"
#include "ratoon/attention.h"

namespace ratoon {

// A span of at most this many queries is cut at fixed positions.
constexpr int kShortSpan = 16;

inline bool splits_keys(const SiteSpec& site) {
  const auto found = site.extra.find("split_keys");
  return found != site.extra.end() && found->second == "true";
}

// The first fixed cut after `position`. Pieces grow, so that a short context fills the GPU and a long one
// leaves few results to merge.
constexpr int next_cut(int position) {
  const int step = position < 1024     ? 64
                   : position < 8192   ? 128
                   : position < 32768  ? 512
                   : position < 131072 ? 1024
                                       : 2048;
  return round_up(position + 1, step);
}

// How many results of one token on one piece the site's scratch holds. float32 is never split.
inline int partial_rows(const SiteSpec& site, DType dtype) {
  if (!splits_keys(site) || dtype == DType::float32) return 0;
  constexpr int kQueriesToFillAGpu = 20000;
  int pieces = 0;
  for (int position = 0; position < site.batch_axis * *site.max_kv_seq; position = next_cut(position))
    ++pieces;
  const int tokens = std::max(kShortSpan, ceil_div(kQueriesToFillAGpu, site.num_q_heads * pieces));
  return pieces > 1 ? std::min(tokens, site.batch_axis * site.max_q_seq) * pieces : 0;
}

// A result's sums for one head come in sixteens, which lie as tensor cores leave them: a pair of the first
// eight, a pair of the second, and so on.
constexpr int partial_width(int head_dim) { return round_up(head_dim, 16); }

// For each head a result has its sums, its highest score and its total weight.
inline std::size_t partial_bytes(const SiteSpec& site, DType dtype) {
  return sizeof(float) * partial_rows(site, dtype) * site.num_q_heads * (partial_width(site.head_dim) + 2);
}

}  // namespace ratoon
