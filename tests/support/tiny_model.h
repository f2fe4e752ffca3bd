#pragma once

#include <fmt/core.h>

#include "checkpoint/config.h"
#include "checkpoint/seeded.h"
#include "engine/engine.h"

namespace ratoon::test {

constexpr int kTinyVocab = 101;

enum class Tiny { dense, hybrid, windowed };

// The dense one is a Qwen3, which has every operation that the other dense models have. The hybrid's DeltaNet
// has the real head size, which a GPU has its own kernel for. The windowed one is a Gemma 3, whose window
// most prompts outgrow.
inline std::shared_ptr<const Architecture> tiny_architecture(Tiny kind, int layers = 2, int head_dim = 8,
                                                             int width = 24) {
  const char* own = kind == Tiny::dense ? R"("model_type": "qwen3", "attention_bias": true)"
                    : kind == Tiny::windowed
                        ? R"("model_type": "gemma3_text", "sliding_window": 21, "sliding_window_pattern": 2,
      "query_pre_attn_scalar": 40)"
                        : R"("model_type": "qwen3_5_text", "full_attention_interval": 2,
      "linear_num_key_heads": 1, "linear_num_value_heads": 1, "linear_key_head_dim": 128, "linear_value_head_dim": 128)";
  return read_architecture(Config::parse(
      fmt::format(
          R"({{{}, "vocab_size": {}, "hidden_size": {}, "intermediate_size": 40, "num_hidden_layers": {},
      "num_attention_heads": {}, "num_key_value_heads": {}, "head_dim": {}, "max_position_embeddings": 16000000}})",
          own, kTinyVocab, width, layers, head_dim > 8 ? 2 : 4, head_dim > 8 ? 1 : 2, head_dim),
      "tiny"));
}

inline const Weights& tiny_weights() {
  static const std::unique_ptr<Weights> weights = seeded_weights(DType::float32);
  return *weights;
}

inline std::unique_ptr<Engine> tiny_engine(EngineOptions options, int layers = 2, Tiny kind = Tiny::dense) {
  if (options.max_context == 0) options.max_context = 300;
  return std::make_unique<Engine>(*tiny_architecture(kind, layers, kind == Tiny::dense ? 8 : 32),
                                  tiny_weights(), options);
}

inline std::vector<Token> some_tokens(int count, int seed = 0) {
  std::vector<Token> tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = (seed + i * (i + 37 + seed)) % kTinyVocab;
  return tokens;
}

}  // namespace ratoon::test
