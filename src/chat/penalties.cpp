#include "chat/penalties.h"

#include <algorithm>

namespace ratoon {

Penalties::Penalties(const Sampling& sampling, std::span<const Token> held)
    : repetition_(static_cast<float>(sampling.repetition_penalty.value_or(1))),
      presence_(static_cast<float>(sampling.presence_penalty.value_or(0))),
      frequency_(static_cast<float>(sampling.frequency_penalty.value_or(0))) {
  if (repetition_ == 1) return;
  for (const Token token : held) uses_.emplace(token, 0);
}

void Penalties::add(Token token) {
  if (active()) ++uses_[token];
}

std::vector<Penalty> Penalties::list(std::span<const Token> drafts) const {
  std::vector<Penalty> penalties;
  if (!active()) return penalties;
  penalties.reserve(uses_.size() + drafts.size());
  const auto add = [&](Token token, int uses) {
    uses += static_cast<int>(std::ranges::count(drafts, token));
    penalties.push_back(
        {0, token, repetition_, uses > 0 ? presence_ + frequency_ * static_cast<float>(uses) : 0});
  };
  for (const auto& [token, uses] : uses_) add(token, uses);
  for (auto draft = drafts.begin(); draft != drafts.end(); ++draft) {
    if (!uses_.contains(*draft) && std::find(drafts.begin(), draft, *draft) == draft) add(*draft, 0);
  }
  return penalties;
}

}  // namespace ratoon
