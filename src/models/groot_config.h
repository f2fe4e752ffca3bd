#pragma once

#include <vector>

#include "core/tensor.h"
#include "models/encoder_shape.h"

namespace ratoon {

struct TowerShape {
  EncoderShape encoder;
  int patch = 0;       // a side, in pixels
  int table_side = 0;  // of the square of learned positions

  int token_side() const { return 2 * patch; }
};

struct Qwen3Shape {
  int layers = 16, width = 2048, mlp_width = 6144, heads = 16, kv_heads = 8, head_dim = 128, vocab = 151936;
};

// GR00T N1.6 or N1.7. The defaults are those of the released N1.7. Tensors have the checkpoint's names, but
// an embodiment's linears are plain modules, with their state and action axes padded with zeros.
struct GrootConfig {
  enum class Version { n1_6, n1_7 };

  static GrootConfig released_n1_6() {
    return {.version = Version::n1_6,
            .vision = {{27, 1152, 4304, 16}, 14, 16},
            .language = {.vocab = 151680},
            .mixer = {0, 2048, 8192, 32, 1e-5F},
            .state_width = 128,
            .action_width = 128,
            .horizon = 50,
            .view_tokens = {81}};
  }

  // To what kernels take.
  static int padded(int width) { return round_up(width, 16); }
  // Text is padded to a multiple of this, so that few graphs serve all prompts.
  static constexpr int kTextStep = 32;

  bool is_n1_7() const { return version == Version::n1_7; }
  int max_image_rows() const { return views * view_tokens.back(); }
  const char* vision_name() const {
    return is_n1_7() ? "backbone.model.model.visual" : "backbone.model.vision_model.vision_model";
  }
  const char* language_name() const {
    return is_n1_7() ? "backbone.model.model.language_model" : "backbone.model.language_model.model";
  }

  Version version = Version::n1_7;
  TowerShape vision{{24, 1024, 4096, 16}, 16, 48};
  Qwen3Shape language;
  EncoderShape mixer{4, 2048, 8192, 32, 1e-5F};  // between the backbone and the DiT; it may have no layers
  EncoderShape dit{32, 1536, 6144, 32, 1e-5F};
  int text_every = 2;       // one in so many of the blocks that cross reads the text, and the rest the images
  int hidden_width = 1024;  // of the state's encoder and the actions' decoder
  int state_width = 132, action_width = 132;
  int horizon = 40, max_horizon = 1024;
  int steps = 4, time_buckets = 1000;

  int views = 1;
  std::vector<int> view_tokens{64};  // rising; the images are padded to one of these for each view
  int max_tokens = kTextStep;        // of text
};

}  // namespace ratoon
