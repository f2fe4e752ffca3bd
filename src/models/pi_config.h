#pragma once

#include "models/gemma_config.h"

namespace ratoon {

// The defaults in this file are those of the released models.
struct SiglipShape {
  int layers = 27, width = 1152, mlp_width = 4304, heads = 16, patch = 14, side = 224;
  int pool = 1;  // each square of so many patches a side is averaged

  int patches() const { return (side / patch) * (side / patch); }
  int tokens() const { return patches() / (pool * pool); }
};

inline constexpr int kMostSteps = 100;

// Pi0, Pi0.5, or with Gemma 3 the shape of Pi0.6. Its tensors have openpi's PyTorch names, with these in
// place of the long beginnings:
//   vision.      embeddings.*, encoder.layers.N.* and post_layernorm
//   projector    which with Gemma 3 has no bias, and follows projector_norm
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
