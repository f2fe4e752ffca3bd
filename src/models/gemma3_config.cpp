#include "models/gemma3_config.h"

#include <algorithm>
#include <cmath>

#include "models/rotary.h"

namespace ratoon {
namespace {

constexpr const char* kLocalLayer = "sliding_attention";
constexpr const char* kGlobalLayer = "full_attention";

// A multimodal checkpoint lists only the fields that differ from these.
constexpr DecoderConfig::Defaults kGemma3Defaults{.positions = 131072,
                                                  .head_dim = 256,
                                                  .vocab = 262208,
                                                  .layers = 26,
                                                  .width = 2304,
                                                  .mlp_width = 9216,
                                                  .heads = 8,
                                                  .kv_heads = 4,
                                                  .tied_head = true,
                                                  .gelu = true};

std::vector<bool> local_layers(const Config& text, int layers) {
  const std::vector<std::string> types = text.texts("layer_types");
  const auto known = std::ranges::count(types, kLocalLayer) + std::ranges::count(types, kGlobalLayer);
  if (text.has("layer_types") && (std::ssize(types) != layers || known != layers))
    text.refuse("layer_types", "must say sliding_attention or full_attention for each of num_hidden_layers");
  const int period = text.size("sliding_window_pattern", 6);
  std::vector<bool> local(layers);
  for (int i = 0; i < layers; ++i) local[i] = types.empty() ? (i + 1) % period != 0 : types[i] == kLocalLayer;
  return local;
}

// Older files have the two bases at the top, and a `rope_scaling` that is for the global layers alone.
void read_rotations(const Config& text, int head_dim, Gemma3Shape& shape) {
  const Config both = text.object("rope_parameters");
  for (const std::string& key : both.keys()) {
    if (key != kLocalLayer && key != kGlobalLayer)
      text.refuse("rope_parameters", "must have its settings under sliding_attention and full_attention");
  }
  const Config global = both.object(kGlobalLayer);
  shape.local_frequencies =
      frequencies_of(both.object(kLocalLayer), text.number("rope_local_base_freq", 1e4), head_dim);
  shape.global_frequencies =
      frequencies_of(text.has("rope_scaling") ? text.object("rope_scaling") : global,
                     global.number("rope_theta", text.number("rope_theta", 1e6)), head_dim);
}

}  // namespace

Gemma3Config::Gemma3Config(const Config& text)
    : DecoderConfig(text, kGemma3Defaults),
      shape{layers, width, mlp_width, heads, kv_heads, head_dim, epsilon} {
  for (const char* cap : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    if (text.has(cap)) text.refuse(cap, "must be null");
  }
  for (const char* key : {"attention_bias", "use_bidirectional_attention"}) {
    if (text.flag(key, false)) text.refuse(key, "must be false");
  }
  half_type = DType::bfloat16;  // its residuals overflow float16
  shape.gemma3 = {.score_scale = static_cast<float>(1 / std::sqrt(text.number("query_pre_attn_scalar", 256))),
                  .local = local_layers(text, layers),
                  // Transformers counts the query's own key.
                  .window = Window{.before = text.size("sliding_window", 4096) - 1}};
  read_rotations(text, head_dim, *shape.gemma3);
}

}  // namespace ratoon
