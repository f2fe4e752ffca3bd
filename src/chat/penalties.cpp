#include "chat/penalties.h"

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

std::vector<Penalty> Penalties::list(std::span<const Token> tried) const {
  std::vector<Penalty> penalties;
  if (!active()) return penalties;
  std::unordered_map<Token, int> uses = uses_;
  for (int row = 0; row == 0 || row < std::ssize(tried); ++row) {
    if (!tried.empty()) ++uses[tried[row]];
    for (const auto& [token, count] : uses) {
      penalties.push_back(
          {row, token, repetition_, count > 0 ? presence_ + frequency_ * static_cast<float>(count) : 0});
    }
  }
  return penalties;
}

}  // namespace ratoon
