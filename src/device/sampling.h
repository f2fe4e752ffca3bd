#pragma once

#include <cstdint>

namespace ratoon {

// How a token is drawn from a row of logits. Filters apply in this order, and keep ties.
struct SamplingRule {
  float temperature = 0;  // 0 takes the first highest logit
  int top_k = 0;          // 0 keeps all
  float top_p = 1;
  float min_p = 0;
  std::uint64_t seed = 0;

  // The draw is the token whose scaled logit plus Gumbel noise is highest. This is that noise, as a uniform
  // number. It depends on the seed, the position and the token alone, so no earlier draw can shift it.
  constexpr float uniform(int position, int token) const {
    const std::uint64_t place =
        static_cast<std::uint64_t>(position) << 32 | static_cast<std::uint32_t>(token);
    const float value = (static_cast<float>(mix(mix(seed) + place) >> 32) + 0.5F) * 0x1p-32F;
    return value < 1 ? value : 1 - 0x1p-24F;
  }

 private:
  // SplitMix64
  static constexpr std::uint64_t mix(std::uint64_t x) {
    x = (x + 1) * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }
};

// How one row of logits becomes a token.
struct RowDraw {
  SamplingRule rule;
  int position = 0;
  const std::uint32_t* allowed = nullptr;  // in device memory, a bit for each token; null allows all
  int fallback = -1;                       // the result if the logits hold NaN or have no finite peak

  constexpr bool forbids(int token) const { return (allowed[token / 32] >> token % 32 & 1) == 0; }
};

// A change to one logit.
struct Penalty {
  int row = 0;
  int token = 0;
  float repetition = 1;
  float offset = 0;

  constexpr float applied_to(float logit) const {
    return (logit > 0 ? logit / repetition : logit * repetition) - offset;
  }
};

}  // namespace ratoon
