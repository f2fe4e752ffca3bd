#include "policy/pi_outline.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "policy/fast_family.h"
#include "policy/lerobot_recipe.h"
#include "policy/openpi_recipe.h"
#include "policy/pi06_recipe.h"
#include "policy/pi_family.h"
#include "policy/pi_processor.h"
#include "policy/pi_weights.h"

namespace ratoon {
namespace {

bool is_lerobot(const Config& config) { return config.has("type") && config.has("input_features"); }

void check_layout(const PolicyFolder& folder, const Config& config) {
  const std::string& name = folder.name();
  if (config.has("model_type"))
    fail("{}: is a {} model, and no robot policy", name, config.text("model_type"));
  if (folder.holds("model.safetensors") || folder.holds("config.json")) return;
  if (folder.holds("pretrained_model"))
    fail("{}: the policy is in its folder pretrained_model; name that", name);
  if (folder.holds("params"))
    fail("{}: is an Orbax checkpoint; convert it with scripts/export_orbax.py", name);
  if (folder.holds("adapter_config.json"))
    fail("{}: is an adapter alone; name its base as the model, and this as the adapter", name);
  fail("{}: has neither a config.json nor a model.safetensors", name);
}

Recipe read_recipe(const PolicyFolder& folder, const PolicyOptions& options) {
  const Config config = folder.config();
  check_layout(folder, config);
  if (options.preset.empty() && folder.holds("preset.json") && !folder.holds("config.json"))
    fail("{}: has a preset.json but no config.json; if it is an openpi folder, name that file as the preset",
         folder.name());
  if (!is_lerobot(config)) {
    if (options.lerobot_0_4.value_or(false))
      fail("lerobot_0_4: is for a LeRobot checkpoint, but {} is not one", folder.name());
    return (is_pi06(config) ? pi06_recipe : openpi_recipe)(folder, config, options);
  }
  if (!options.preset.empty() || !options.norm_stats.empty()) {
    fail("{}: is for an openpi folder, but {} is LeRobot's and has its own processors",
         options.preset.empty() ? "norm_stats" : "preset", folder.name());
  }
  Recipe recipe = lerobot_recipe(folder, config);
  // The key came with 0.5.1, and nothing tells 0.4 from 0.5.0.
  if (!options.lerobot_0_4 && !config.has("use_relative_actions")) {
    recipe.warnings.emplace_back(
        "this checkpoint is from before LeRobot 0.5.1; set lerobot_0_4 (--lerobot-0-4) if it was "
        "trained with 0.4, and turn it off (--no-lerobot-0-4) if not");
  }
  return recipe;
}

void apply_options(const PolicyOptions& options, Recipe& recipe) {
  const auto replace = [](const char* name, int given, int most, int& value) {
    if (given < 0 || given > most) fail("{}: must be from 1 to {}, got {}", name, most, given);
    if (given > 0) value = given;
  };
  replace("chunk_length", options.chunk_length, kLongestChunk, recipe.config.chunk_length);
  replace("flow_steps", options.flow_steps, kMostSteps, recipe.config.steps);
  for (const std::string& name : options.optional_cameras)
    recipe.keys.cameras[recipe.keys.camera_named(name)].required = false;
  recipe.config.max_views = static_cast<int>(recipe.keys.cameras.size());
  recipe.config.min_views = std::max<int>(std::ranges::count_if(recipe.keys.cameras, &Camera::required), 1);
  recipe.lerobot_0_4 = options.lerobot_0_4.value_or(false);
  // A state that is written into the prompt meets no weights.
  if (recipe.fast || (recipe.state_in_prompt && recipe.trainer == Trainer::lerobot))
    recipe.config.state_width = std::max<int>(recipe.config.state_width, std::ssize(recipe.state));
  if (!recipe.fast) {
    if (!options.action_tokenizer.empty()) fail("action_tokenizer: applies only to Pi0-FAST");
    return;
  }
  if (options.flow_steps > 0) fail("flow_steps: does not apply to Pi0-FAST");
  const auto black_views = static_cast<int>(std::ranges::count(recipe.is_black, true));
  recipe.config.min_views += black_views;
  recipe.config.max_views += black_views;
  // Text needs no padding.
  recipe.config.action_width = static_cast<int>(recipe.action.size());
}

void warn_of_still_columns(Recipe& recipe) {
  std::vector<std::size_t> still;
  for (std::size_t i = 0; i < recipe.action.size(); ++i) {
    if (recipe.action[i].factor <= 1e-6) still.push_back(i);
  }
  if (still.empty()) return;
  recipe.warnings.push_back(fmt::format(
      "by its statistics, the policy cannot move these columns of an action: {}", fmt::join(still, ", ")));
}

// A fine-tune's own files come before its base's.
using Places = std::vector<const PolicyFolder*>;

PieceTokenizer find_tokenizer(const Places& places, const PolicyOptions& options) {
  if (!options.tokenizer.empty()) return PieceTokenizer::load(options.tokenizer);
  for (const PolicyFolder* place : places) {
    for (const char* file : {"paligemma_tokenizer.model", "tokenizer.model", "tokenizer.json"}) {
      if (const auto path = place->find(file)) return PieceTokenizer::load(*path);
    }
  }
  fail(
      "{}: has no tokenizer, so the tokenizer option must name PaliGemma's: paligemma_tokenizer.model, from "
      "https://storage.googleapis.com/big_vision/paligemma_tokenizer.model or openpi's cache, or the "
      "tokenizer.json of google/paligemma-3b-pt-224, whose licence must be accepted first",
      places[0]->name());
}

FastCodec find_codec(const Places& places, Recipe& recipe, const PolicyOptions& options) {
  if (!options.action_tokenizer.empty()) return FastCodec::load(options.action_tokenizer);
  const std::string& name = recipe.fast->codec_name;
  for (const PolicyFolder* place : places) {
    // On the hub, finding a file fetches it.
    for (const char* file : FastCodec::kFiles) place->find(fmt::format("action_tokenizer/{}", file));
    if (!place->holds("action_tokenizer")) continue;
    if (const std::string other = place->config().text("action_tokenizer_name", name);
        recipe.trainer == Trainer::lerobot && other != name) {
      recipe.warnings.push_back(fmt::format(
          "the codec is that of {}, which was trained with {}, but the fine-tune was trained with {}",
          place->name(), other, name));
    }
    return FastCodec::load(place->path() / "action_tokenizer");
  }
  fail(
      "{}: has no folder action_tokenizer, so that option must name the FAST codec that it was trained with: "
      "a folder with the processor_config.json and tokenizer.json of {}",
      places[0]->name(), name);
}

// LeRobot saves a PEFT fine-tune as an adapter that names its base.
PolicyFolder base_of(const PolicyFolder& adapter, const std::filesystem::path& file,
                     CheckpointOptions options) {
  const Config config = Config::read(file);
  options.revision = config.text("revision", "");
  try {
    return {config.text("base_model_name_or_path"), options};
  } catch (const InputError& error) {
    fail(
        "{}: is an adapter whose base was not found; name the base as the model, and this as the adapter: {}",
        adapter.name(), error.what());
  }
}

}  // namespace

PolicyOutline pi_outline(const PolicyFolder& named, const PolicyOptions& policy,
                         const CheckpointOptions& checkpoint) {
  const std::string& model = named.name();
  const auto own_adapter = named.find("adapter_config.json");
  std::optional<PolicyFolder> adapter;
  if (own_adapter) adapter = named;
  if (!policy.adapter.empty()) {
    if (own_adapter) fail("adapter: {} is an adapter itself; name its base as the model", model);
    CheckpointOptions latest = checkpoint;
    latest.revision.clear();
    adapter.emplace(policy.adapter, latest);
  }
  // A fine-tune's cameras and statistics are its own, and not its base's.
  Recipe recipe = read_recipe(adapter && is_lerobot(adapter->config()) ? *adapter : named, policy);
  apply_options(policy, recipe);
  warn_of_still_columns(recipe);
  if (own_adapter && named.holds("model.safetensors"))
    fail("{}: has both whole weights and an adapter, which may be merged into them already; move one away",
         model);
  const PolicyFolder base = own_adapter ? base_of(named, *own_adapter, checkpoint) : named;
  const Places places = adapter ? Places{&*adapter, &base} : Places{&base};
  PieceTokenizer tokenizer = find_tokenizer(places, policy);
  std::optional<FastCodec> codec;
  if (recipe.fast) codec = find_codec(places, recipe, policy);

  PiTensors tensors = PiTensors::read(base.with_weights(), recipe.config.language.gemma3.has_value());
  if (const std::string_view wanted = pi_name(recipe.config.adaptive, recipe.fast.has_value());
      wanted != tensors.model())
    fail("{}: is for {}, but the weights of {} are {}'s", recipe.source, wanted, base.name(),
         tensors.model());
  tensors.measure(recipe.config);
  // Weights may have spare rows, but not so many. PaliGemma's tokenizer would otherwise pass for Gemma 3's.
  if (recipe.config.vocab - tokenizer.size() > 1024) {
    recipe.warnings.push_back(
        fmt::format("the tokenizer has {} tokens and the weights have {}; is it this model's?",
                    tokenizer.size(), recipe.config.vocab));
  }
  PolicyOutline outline{
      .name = model,
      .family = codec ? fast_family(recipe, tokenizer, std::move(*codec)) : pi_family(recipe.config),
      .reset_pose = recipe.reset_pose,
      .warnings = recipe.warnings};
  outline.processor = pi_processor(std::move(recipe), std::move(tokenizer), policy.default_prompt);
  outline.weights = pi_weights(std::move(tensors), adapter ? &*adapter : nullptr);
  base.mark_whole();
  if (adapter) adapter->mark_whole();
  return outline;
}

bool is_pi(const Config& config) {
  return !config.has("model_type") && (is_lerobot(config) || is_pi06(config) || config.has("action_dim") ||
                                       config.has("paligemma_variant"));
}

}  // namespace ratoon
