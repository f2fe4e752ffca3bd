#pragma once

#include <vector>

#include "checkpoint/config.h"
#include "models/architecture.h"

namespace ratoon {

// Llama, and the dense Qwens: Qwen2 adds biases to Q, K and V, and Qwen3 normalises each head of Q and K.
struct LlamaConfig final : Architecture {
  explicit LlamaConfig(const Config& config);

  int vocab_size() const override { return vocab; }
  int max_positions() const override { return positions; }
  std::unique_ptr<Model> load(Loader& loader, const PassLimits& limits) const override;

  int q_width() const { return heads * head_dim; }
  int kv_width() const { return kv_heads * head_dim; }

  int vocab, positions, layers, width, mlp_width, heads, kv_heads, head_dim;
  float epsilon;
  bool tied_head, qkv_bias, output_bias, mlp_bias, head_norms;
  std::vector<float> frequencies;
};

}  // namespace ratoon
