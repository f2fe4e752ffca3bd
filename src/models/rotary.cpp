#include "models/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ratoon {
namespace {

// Llama 3 slows the pairs that turned only a few times within the original context, spares the fast ones,
// and blends between them.
void stretch_like_llama3(const Config& rope, std::vector<float>& frequencies) {
  const double factor = rope.number("factor");
  const double few_turns = rope.number("low_freq_factor");
  const double many_turns = rope.number("high_freq_factor");
  const double context = rope.size("original_max_position_embeddings");
  if (many_turns < few_turns) rope.refuse("high_freq_factor", "must be at least low_freq_factor");
  for (float& frequency : frequencies) {
    const double turns = context * frequency / (2 * std::numbers::pi);
    if (turns >= many_turns) continue;
    const double spared = turns <= few_turns ? 0 : (turns - few_turns) / (many_turns - few_turns);
    frequency = static_cast<float>(frequency * (spared + (1 - spared) / factor));
  }
}

}  // namespace

std::vector<float> rotary_frequencies(const Config& config, int head_dim, double share) {
  const Config rope = config.object(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const std::string share_key = "partial_rotary_factor";
  const Config& place = rope.has(share_key) ? rope : config;
  const double turned = head_dim * place.number(share_key, share);
  if (share == 1 && turned != head_dim) place.refuse(share_key, "must be 1");
  const int size = static_cast<int>(std::min<double>(turned, head_dim));
  if (size == 0 || size % 8 != 0) place.refuse(share_key, "must turn a multiple of 8 elements of each head");
  return frequencies_of(rope, config.number("rope_theta", 10000), size);
}

std::vector<float> frequencies_of(const Config& rope, double base, int size) {
  base = rope.number("rope_theta", base);
  std::vector<float> frequencies(size / 2);
  for (int i = 0; i < size / 2; ++i) {
    // Rounded to float at each step, as they were in training.
    frequencies[i] = 1 / static_cast<float>(std::pow(base, static_cast<float>(2 * i) / size));
  }

  const std::string type_key = rope.has("rope_type") ? "rope_type" : "type";
  if (!rope.has(type_key) && rope.has("factor")) rope.refuse("rope_type", "must say what the factor is for");
  const std::string type = rope.text(type_key, "default");
  if (type == "llama3") {
    stretch_like_llama3(rope, frequencies);
  } else if (type == "linear") {
    const auto factor = static_cast<float>(rope.number("factor"));
    for (float& frequency : frequencies) frequency /= factor;
  } else if (type != "default") {
    rope.refuse(type_key, "must be a supported kind of RoPE: default, linear or llama3");
  }
  return frequencies;
}

}  // namespace ratoon
