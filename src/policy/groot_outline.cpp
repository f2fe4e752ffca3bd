#include "policy/groot_outline.h"

#include <algorithm>

#include "checkpoint/safetensors.h"
#include "core/error.h"
#include "policy/groot_family.h"
#include "policy/groot_processor.h"
#include "policy/groot_weights.h"
#include "policy/recipe.h"

namespace ratoon {
namespace {

void refuse_pi_options(const PolicyOptions& options) {
  for (const auto& [name, is_given] : {std::pair{"preset", !options.preset.empty()},
                                       {"norm_stats", !options.norm_stats.empty()},
                                       {"action_tokenizer", !options.action_tokenizer.empty()},
                                       {"adapter", !options.adapter.empty()},
                                       {"optional_cameras", !options.optional_cameras.empty()},
                                       {"chunk_length", options.chunk_length != 0},
                                       {"lerobot_0_4", options.lerobot_0_4.has_value()}}) {
    if (is_given) fail("{}: does not apply to GR00T", name);
  }
}

// Of the DiT, or of the blocks before it.
EncoderShape read_blocks(const Config& blocks) {
  // Here null and absent differ, since the default is "sinusoidal".
  if (blocks.has("positional_embeddings") || std::ranges::count(blocks.keys(), "positional_embeddings") == 0)
    blocks.refuse("positional_embeddings", "must be null");
  if (blocks.text("activation_fn", "gelu-approximate") != "gelu-approximate")
    blocks.refuse("activation_fn", "must be gelu-approximate");
  if (blocks.number("norm_eps", 1e-5) != 1e-5) blocks.refuse("norm_eps", "must be 1e-5");
  const int heads = blocks.size("num_attention_heads", {}, 256),
            head_dim = blocks.size("attention_head_dim", {}, 256);
  if (head_dim % 8 != 0) blocks.refuse("attention_head_dim", "must be a multiple of 8");
  return {blocks.size("num_layers", {}, 256), heads * head_dim, 4 * heads * head_dim, heads, 1e-5F};
}

// The sizes have no defaults, since those of GR00T's classes are not the released models'.
GrootConfig read_groot_config(const Config& config) {
  constexpr int kWidest = 1 << 16;
  if (config.text("type", "") == "groot")
    config.refuse("type", "must be absent: GR00T is loaded from NVIDIA's folders, and not from LeRobot's");
  const std::string type = config.text("model_type");
  if (type != "Gr00tN1d7" && type != "Gr00tN1d6")
    config.refuse("model_type", "must be Gr00tN1d6 or Gr00tN1d7");
  for (const char* key : {"use_alternate_vl_dit", "use_vlln", "add_pos_embed"}) {
    if (!config.flag(key, true)) config.refuse(key, "must be true");
  }
  if (config.size("state_history_length", 1) != 1) config.refuse("state_history_length", "must be 1");

  GrootConfig c = type == "Gr00tN1d7" ? GrootConfig() : GrootConfig::released_n1_6();
  c.language.layers = config.size("select_layer", {}, 256);
  c.language.width = config.size("backbone_embedding_dim", {}, kWidest);
  c.hidden_width = config.size("hidden_size", {}, kWidest);
  c.state_width = config.size("max_state_dim", {}, kWidest);
  c.action_width = config.size("max_action_dim", {}, kWidest);
  c.max_horizon = config.size("max_seq_len", c.max_horizon, kWidest);
  c.horizon = config.size("action_horizon", {}, std::min(c.max_horizon, kLongestChunk));
  c.steps = config.size("num_inference_timesteps", c.steps, kMostSteps);
  c.time_buckets = config.size("num_timestep_buckets", c.time_buckets);

  const Config dit = config.object("diffusion_model_cfg"), mixer = config.object("vl_self_attention_cfg");
  c.dit = read_blocks(dit);
  if (dit.text("norm_type", "ada_norm") != "ada_norm") dit.refuse("norm_type", "must be ada_norm");
  if (!dit.flag("interleave_self_attention", false)) dit.refuse("interleave_self_attention", "must be true");
  if (c.dit.layers < 3) dit.refuse("num_layers", "must be 3 or more, so that a block reads the images");
  c.text_every = config.size("attend_text_every_n_blocks", c.text_every);
  if (c.text_every < 2)
    config.refuse("attend_text_every_n_blocks", "must be 2 or more, so that a block reads the images");

  c.mixer = {.width = c.language.width};
  if (c.is_n1_7() && mixer.real("num_layers").value_or(0) != 0) c.mixer = read_blocks(mixer);
  if (c.mixer.width != c.language.width)
    mixer.refuse("attention_head_dim", "must be backbone_embedding_dim over num_attention_heads");
  return c;
}

// A checkpoint has none of its own, and names a backbone that has.
Tokenizer groot_tokenizer(const PolicyFolder& folder, const std::string& backbone,
                          const PolicyOptions& options, CheckpointOptions checkpoint) {
  if (std::filesystem::path(options.tokenizer).extension() == ".model")
    fail("tokenizer: GR00T needs the tokenizer.json of a Qwen3, and not a SentencePiece model");
  if (!options.tokenizer.empty()) return Tokenizer::load(options.tokenizer);
  std::optional<std::filesystem::path> path = folder.find("tokenizer.json");
  std::string why = "it has none either";
  checkpoint.revision.clear();
  try {
    if (!path) path = PolicyFolder(backbone, checkpoint).find("tokenizer.json");
  } catch (const InputError& error) {
    why = error.what();
  }
  if (path) return Tokenizer::load(*path);
  fail(
      "{}: has no tokenizer, so the tokenizer option must name the tokenizer.json of any Qwen3; that of {} "
      "was not found: {}",
      folder.name(), backbone, why);
}

}  // namespace

bool is_groot(const Config& config) {
  const std::string type = config.text("model_type", "");
  return type.starts_with("Gr00t") || type.starts_with("gr00t") ||
         (config.is_text("type") && config.text("type") == "groot");
}

PolicyOutline groot_outline(const PolicyFolder& folder, const Config& config, const PolicyOptions& options,
                            const CheckpointOptions& checkpoint) {
  GrootConfig c = read_groot_config(config);
  refuse_pi_options(options);
  if (options.flow_steps < 0 || options.flow_steps > kMostSteps)
    fail("flow_steps: must be from 1 to {}, got {}", kMostSteps, options.flow_steps);
  if (options.flow_steps > 0) c.steps = options.flow_steps;

  GrootRecipe recipe = GrootRecipe::read(folder, options.embodiment);
  recipe.frames.letterbox = options.letterbox.value_or(recipe.frames.letterbox);
  c.views = static_cast<int>(recipe.keys.cameras.size());
  c.view_tokens = groot_view_tokens(recipe.frames, c);
  // A task of 96 tokens, and the template around it and each view.
  c.max_tokens = round_up(96 + 16 + 8 * c.views, GrootConfig::kTextStep);
  Tokenizer tokenizer = groot_tokenizer(
      folder, c.is_n1_7() ? config.text("model_name", "nvidia/Cosmos-Reason2-2B") : "Qwen/Qwen3-1.7B",
      options, checkpoint);

  const std::filesystem::path whole = folder.with_weights();
  // On the hub, finding a file fetches it.
  if (folder.find("adapter_config.json")) folder.find("adapter_model.safetensors");
  refuse_adapter(whole);
  PolicyOutline outline{.name = folder.name(), .weights = groot_weights(whole, recipe.slot, c)};
  if (c.is_n1_7() && !options.letterbox && !recipe.frames.letterbox) {
    outline.warnings.emplace_back(
        "letter_box_transform is off, but some versions of Isaac-GR00T padded frames to a square regardless; "
        "set letterbox (--letterbox) if yours did in training, and turn it off (--no-letterbox) if not");
  }
  outline.family = groot_family(c, recipe.chunk_length);
  Modalities modalities{.json = recipe.modalities};
  for (const JointGroup& group : recipe.action) modalities.actions.push_back({group.name, group.size});
  outline.modalities = std::move(modalities);
  outline.processor = groot_processor(std::move(recipe), c, std::move(tokenizer), options.default_prompt);
  folder.mark_whole();
  return outline;
}

}  // namespace ratoon
