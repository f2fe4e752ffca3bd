#pragma once

#include <fmt/core.h>

#include "checkpoint/config.h"
#include "checkpoint/seeded.h"
#include "engine/engine.h"

namespace ratoon::test {

constexpr int kTinyVocab = 101;

// A seeded Qwen3, which has every operation that the other dense models have.
inline std::unique_ptr<Engine> tiny_engine(const EngineOptions& options, int layers = 2) {
  const Config config =
      Config::parse(fmt::format(R"({{"model_type": "qwen3", "vocab_size": {}, "hidden_size": 24,
      "intermediate_size": 40, "num_hidden_layers": {}, "num_attention_heads": 4, "num_key_value_heads": 2,
      "head_dim": 8, "attention_bias": true, "max_position_embeddings": 16000000}})",
                                kTinyVocab, layers),
                    "tiny");
  EngineOptions bounded = options;
  if (bounded.max_context == 0) bounded.max_context = 300;
  static const std::unique_ptr<Weights> weights = seeded_weights(DType::float32);
  return std::make_unique<Engine>(*read_architecture(config), *weights, bounded);
}

inline std::vector<Token> some_tokens(int count, int seed = 0) {
  std::vector<Token> tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = (seed + i * (i + 37 + seed)) % kTinyVocab;
  return tokens;
}

}  // namespace ratoon::test
