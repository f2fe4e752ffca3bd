#pragma once

#include <span>
#include <vector>

#include "ratoon/token.h"

namespace ratoon {

constexpr int kMaxDrafts = 8;

// What followed the latest earlier occurrence of the longest ending, of 2 to 4 tokens, of `held` then `next`.
std::vector<Token> look_up_drafts(std::span<const Token> held, Token next, int count);

// Chooses how many tokens to draft, from how many were accepted lately.
class DraftPolicy {
 public:
  // `cost` is that of one more draft, as a share of a pass without any.
  int choose(double cost) const;
  void record(int drafted, int accepted);

 private:
  // They fade toward a prior, so that drafting is tried again after a bad stretch.
  double hits_ = 0;
  double misses_ = 0;
};

}  // namespace ratoon
