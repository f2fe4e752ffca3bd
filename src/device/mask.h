#pragma once

#include "ratoon/attention.h"

namespace ratoon {

// Which keys each query of one span sees: always one range of positions. Kernels of every device share it.
struct Mask {
  static constexpr int kOpen = 1 << 28;  // further than any slot is long

  int left = kOpen;  // how far a query sees before its own position
  int right = kOpen;
  int queries = 0;
  int keys = 0;
  int state_keys = kOpen;  // the first query sees no more than these

  static Mask of(const SiteSpec& site, int queries = 0, int keys = 0, int state_keys = kOpen) {
    const auto capped = [](int reach) { return reach < kOpen ? reach : kOpen; };
    const bool bounded = site.causal || site.sliding_window;
    return {capped(site.sliding_window.value_or(kOpen)), bounded ? capped(site.window_right) : kOpen, queries,
            keys, state_keys};
  }

  // Neither edge ever moves back from one query to the next.
  constexpr int begin(int query) const {
    const int first = keys - queries + query - left;
    return first > 0 ? first : 0;
  }
  constexpr int end(int query) const {
    const int reach = keys - queries + query + right + 1;
    const int limit = query == 0 && state_keys < keys ? state_keys : keys;
    return reach < limit ? reach : limit;
  }
};

}  // namespace ratoon
