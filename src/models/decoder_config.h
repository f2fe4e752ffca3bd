#pragma once

#include <optional>
#include <vector>

#include "checkpoint/config.h"
#include "ratoon/dtype.h"

namespace ratoon {

// The fields of config.json that decoders share.
struct DecoderConfig {
  // Transformers leaves a field out of some files when it has its default, which depends on the family.
  struct Defaults {
    int positions = 32768;
    int head_dim = 0;  // 0 divides the width among the heads
    double rotary_share = 1;
    std::optional<int> vocab, layers, width, mlp_width, heads, kv_heads;
    bool tied_head = false;
    bool gelu = false;  // in place of SiLU
  };

  DecoderConfig(const Config& config, const Defaults& defaults);

  int q_width() const { return heads * head_dim; }
  int kv_width() const { return kv_heads * head_dim; }

  int vocab, positions, layers, width, mlp_width, heads, kv_heads, head_dim;
  float epsilon;
  float norm_offset = 0;  // added to the weights of norms
  DType half_type = DType::float16;
  bool tied_head;
  std::vector<float> frequencies;
};

}  // namespace ratoon
