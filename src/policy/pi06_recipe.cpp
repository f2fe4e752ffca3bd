#include "policy/pi06_recipe.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "models/pi06_config.h"
#include "policy/openpi_recipe.h"

namespace ratoon {
namespace {

// The format is ours, so a key that it lacks is a mistake, and not another program's business.
void allow_only(const Config& object, std::initializer_list<std::string_view> known) {
  for (const std::string& key : object.keys()) {
    if (object.has(key) && std::ranges::count(known, key) == 0)
      object.refuse(key, fmt::format("must be absent (the keys there are {})", fmt::join(known, ", ")));
  }
}

// Whatever Transformers saves is let through. A misspelt key would take Gemma 3's default without a word.
void check_text_keys(const Config& text) {
  allow_only(text, {"_name_or_path",
                    "_sliding_window_pattern",
                    "architectures",
                    "attention_bias",
                    "attention_dropout",
                    "attn_logit_softcapping",
                    "bos_token_id",
                    "cache_implementation",
                    "dtype",
                    "eos_token_id",
                    "final_logit_softcapping",
                    "head_dim",
                    "hidden_activation",
                    "hidden_size",
                    "initializer_range",
                    "intermediate_size",
                    "layer_types",
                    "max_position_embeddings",
                    "model_type",
                    "num_attention_heads",
                    "num_hidden_layers",
                    "num_key_value_heads",
                    "pad_token_id",
                    "query_pre_attn_scalar",
                    "rms_norm_eps",
                    "rope_local_base_freq",
                    "rope_parameters",
                    "rope_scaling",
                    "rope_theta",
                    "sliding_window",
                    "sliding_window_pattern",
                    "tie_word_embeddings",
                    "torch_dtype",
                    "transformers_version",
                    "use_bidirectional_attention",
                    "use_cache",
                    "vocab_size"});
  const Config both = text.object("rope_parameters");
  for (const Config& rope :
       {text.object("rope_scaling"), both.object("sliding_attention"), both.object("full_attention")})
    allow_only(rope, {"rope_type", "type", "rope_theta", "factor"});
}

bool names_pi06(const Config& config) {
  return config.is_text("format") && config.text("format") == "ratoon-pi06";
}

}  // namespace

bool is_pi06(const Config& config) {
  return names_pi06(config) || (config.has("expert_config") && config.has("text_config"));
}

Recipe pi06_recipe(const PolicyFolder& folder, const Config& config, const PolicyOptions& options) {
  if (!names_pi06(config)) config.refuse("format", "must be ratoon-pi06");
  if (config.size("version") != 1) config.refuse("version", "must be 1 for this release of Ratoon");
  allow_only(config, {"format", "version", "text_config", "vision_config", "mm_tokens_per_image",
                      "expert_config", "window", "action_width", "flow_steps"});
  check_text_keys(config.object("text_config"));
  allow_only(config.object("expert_config"), {"hidden_size", "intermediate_size"});
  allow_only(config.object("vision_config"),
             {"hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "image_size",
              "patch_size", "hidden_act", "layer_norm_eps"});
  if (!config.is_text("window")) allow_only(config.object("window"), {"before", "after"});
  if (!options.adapter.empty() || folder.find("adapter_config.json"))
    fail("{}: a Pi0.6-shaped policy takes no adapter; merge it into the weights", folder.name());
  if (options.tokenizer.empty() && !folder.find("tokenizer.model") && !folder.find("tokenizer.json"))
    fail("{}: has no tokenizer.model or tokenizer.json, so the tokenizer option must name Gemma 3's",
         folder.name());

  PolicyOptions robot = options;
  if (robot.preset.empty()) robot.preset = folder.find("preset.json").value_or("").string();
  if (robot.preset.empty())
    fail("{}: has no preset.json, so the preset option must name its robot", folder.name());
  Recipe recipe = openpi_recipe(folder, config, robot);
  if (!recipe.config.adaptive)
    fail(R"({}: model must be "pi05", whose inputs and outputs a Pi0.6-shaped policy has)", robot.preset);
  recipe.config = with_pi06_shape(recipe.config, config);
  return recipe;
}

}  // namespace ratoon
