#include "models/pi06_config.h"

#include <cmath>

#include "models/gemma3_config.h"

namespace ratoon {
namespace {

// Kernels move eight elements at a time.
int width_in(const Config& config, const char* key, int most = 1 << 16) {
  const int width = config.size(key, {}, most);
  if (width % 8 != 0) config.refuse(key, "must be a multiple of 8");
  return width;
}

SiglipShape read_siglip(const Config& config) {
  const Config vision = config.object("vision_config");
  SiglipShape s{.layers = vision.size("num_hidden_layers", {}, 255),
                .width = width_in(vision, "hidden_size"),
                .mlp_width = width_in(vision, "intermediate_size"),
                .heads = vision.size("num_attention_heads"),
                .patch = vision.size("patch_size", {}, 64),
                .side = vision.size("image_size", {}, 2048)};
  if (s.width % (8 * s.heads) != 0 || s.width / s.heads > 256)
    vision.refuse("num_attention_heads", "must give each head a multiple of 8 elements, from 8 to 256");
  const int across = s.side / s.patch;
  if (s.side % s.patch != 0 || across > 128)
    vision.refuse("image_size", "must be from 1 to 128 whole patches");
  if (vision.text("hidden_act", "gelu_pytorch_tanh") != "gelu_pytorch_tanh")
    vision.refuse("hidden_act", "must be gelu_pytorch_tanh");
  if (vision.number("layer_norm_eps", 1e-6) != 1e-6) vision.refuse("layer_norm_eps", "must be 1e-6");

  const int tokens = config.size("mm_tokens_per_image", {}, s.patches());
  const int tokens_across = static_cast<int>(std::sqrt(tokens));
  if (tokens_across * tokens_across != tokens || across % tokens_across != 0)
    config.refuse("mm_tokens_per_image", "must be a square whose side divides image_size / patch_size");
  s.pool = across / tokens_across;
  return s;
}

// It has no default, since whether the real model has one is not known.
std::optional<Window> read_window(const Config& config) {
  if (config.is_text("window") && config.text("window") == "none") return {};
  if (!config.has("window") || config.is_text("window"))
    config.refuse("window", R"(must be "none", or an object with the edges "before" and "after")");
  const Config window = config.object("window");
  const auto edge = [&](const char* key) {
    const double keys = window.real(key).value_or(-1);
    if (keys < 0 || keys > 1 << 24 || keys != std::floor(keys))
      window.refuse(key, "must be a whole number from 0 to 16777216");
    return static_cast<int>(keys);
  };
  return Window{edge("before"), edge("after")};
}

}  // namespace

PiConfig with_pi06_shape(PiConfig robot, const Config& config) {
  if (!config.has("text_config")) config.refuse("text_config", "must describe a Gemma 3 text model");
  const Gemma3Config text(config.object("text_config"));
  robot.adaptive = true;
  robot.vocab = text.vocab;
  robot.vision = read_siglip(config);
  robot.language = text.shape;
  robot.language.gemma3->window = read_window(config);
  // Each of its layers reads the keys of the backbone's, so it has those heads and rotations.
  robot.expert = robot.language;
  robot.expert.width = width_in(config.object("expert_config"), "hidden_size");
  robot.expert.mlp_width = width_in(config.object("expert_config"), "intermediate_size");
  robot.state_width = robot.action_width = width_in(config, "action_width", 4096);
  robot.steps = config.size("flow_steps", {}, kMostSteps);
  return robot;
}

}  // namespace ratoon
