#pragma once

namespace ratoon {

// The defaults in this file are those of the released models.
struct SiglipShape {
  int layers = 27, width = 1152, mlp_width = 4304, heads = 16, patch = 14, side = 224;

  int patches() const { return (side / patch) * (side / patch); }
};

struct GemmaShape {
  int layers = 18, width = 2048, mlp_width = 16384, heads = 8, kv_heads = 1, head_dim = 256;

  int q_width() const { return heads * head_dim; }
  int kv_width() const { return kv_heads * head_dim; }
};

// Pi0 or Pi0.5. Its tensors have openpi's PyTorch names, with these in place of the long beginnings:
//   vision.      embeddings.*, encoder.layers.N.* and post_layernorm
//   projector
//   language.    embed_tokens and layers.N.*
//   expert.      layers.N.* and norm
// The heads keep their names, such as action_in_proj.
struct PiConfig {
  bool adaptive = false;  // Pi0.5: time enters through the expert's norms, and there is no row for the state
  SiglipShape vision;
  GemmaShape language;
  GemmaShape expert{.width = 1024, .mlp_width = 4096};
  int vocab = 257152;
  int state_width = 32, action_width = 32;
  double min_period = 4e-3, max_period = 4;  // of the code for time

  int min_views = 1, max_views = 3, max_tokens = 48;
  int chunk_length = 50, steps = 10;
};

}  // namespace ratoon
