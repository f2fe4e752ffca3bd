#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "device/sampling.h"
#include "ratoon/session.h"

namespace ratoon {

// Counts the tokens that a reply's penalties apply to.
class Penalties {
 public:
  Penalties(const Sampling& sampling, std::span<const Token> held);

  void add(Token token);
  // For the logits after these further tokens.
  std::vector<Penalty> list(std::span<const Token> drafts = {}) const;

  bool active() const { return repetition_ != 1 || presence_ != 0 || frequency_ != 0; }

 private:
  float repetition_, presence_, frequency_;
  std::unordered_map<Token, int> uses_;  // in this reply; 0 for a token that only came before it
};

}  // namespace ratoon
