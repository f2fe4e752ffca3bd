#include "policy/lerobot_recipe.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "checkpoint/tensor_index.h"
#include "core/convert.h"
#include "core/error.h"

namespace ratoon {
namespace {

constexpr const char* kStateFeature = "observation.state";

const std::map<std::string, std::pair<const char*, const char*>> kStatistics = {
    {"MEAN_STD", {"mean", "std"}},
    {"MIN_MAX", {"min", "max"}},
    {"QUANTILES", {"q01", "q99"}},
    {"QUANTILE10", {"q10", "q90"}}};

// The steps of a saved pipeline that change anything, which must come in the order of `known`.
class SavedPipeline {
 public:
  SavedPipeline(const PolicyFolder& folder, const std::string& file, const std::vector<std::string>& known,
                const std::vector<std::string>& anywhere)
      : folder_(folder) {
    const auto path = folder.find(file);
    if (!path) {
      fail(
          "{}: has no {}, which holds its statistics; LeRobot's migrate_policy_normalization adds it to a "
          "checkpoint from before version 0.4",
          folder.name(), file);
    }
    file_ = path->string();
    auto next = known.begin();
    for (const Config& step : Config::read(*path).objects("steps")) {
      std::string name = step.text("registry_name", step.text("class", ""));
      if (name == "delta_actions_processor") name = "relative_actions_processor";  // its first name
      if (name == "to_batch_processor" || name == "device_processor") continue;
      if (std::ranges::count(anywhere, name) == 0) {
        if (std::ranges::count(known, name) == 0)
          fail(R"({}: has the step "{}", which is not supported)", file_, name);
        next = std::find(next, known.end(), name);
        if (next++ == known.end()) fail("{}: has the step {} out of its usual order", file_, name);
      }
      if (!steps_.emplace(name, step).second) fail("{}: has the step {} twice", file_, name);
    }
  }

  const Config& step(const std::string& name) const {
    if (!steps_.contains(name)) fail("{}: lacks the step {}", file_, name);
    return steps_.at(name);
  }

  // Empty without the step.
  Config settings(const std::string& name) const {
    return steps_.contains(name) ? step(name).object("config") : Config::parse("{}", file_);
  }

  // The statistics say how many there are, since a fine-tune's config keeps its base's padded `size`.
  std::vector<ColumnScale> scales(const std::string& name, const std::string& type,
                                  const std::string& feature, int size) const {
    const Config modes = step(name).object("config").object("norm_map");
    const std::string mode = modes.text(type, "IDENTITY");
    if (mode == "IDENTITY") return std::vector<ColumnScale>(size);
    if (!kStatistics.contains(mode))
      modes.refuse(type, "must be IDENTITY, MEAN_STD, MIN_MAX, QUANTILES or QUANTILE10");

    const double guard = settings(name).number("eps", 1e-8);
    const auto first = statistic(name, feature + "." + kStatistics.at(mode).first, {});
    size = static_cast<int>(first.size());
    std::vector<ColumnScale> scales(size);
    const auto second = statistic(name, feature + "." + kStatistics.at(mode).second, size);
    for (int i = 0; i < size; ++i) {
      const float range = second[i] - first[i];
      if ((mode == "MEAN_STD" ? second[i] : range) < 0)
        fail("{}: the statistics of {} have a negative spread in column {}", file_, feature, i);
      scales[i] = mode == "MEAN_STD" ? ColumnScale::of_moments(first[i], second[i], guard)
                                     : ColumnScale::of_range(first[i], range == 0 ? guard : range);
    }
    return scales;
  }

 private:
  std::vector<float> statistic(const std::string& name, const std::string& key,
                               std::optional<int> wanted) const {
    TensorIndex index(file_);
    if (step(name).has("state_file")) {
      const std::string file = step(name).text("state_file");
      if (file.find('/') != std::string::npos)
        step(name).refuse("state_file", "must be a file in the same folder");
      const auto path = folder_.find(file);
      if (!path) fail("{}: names {}, which is missing; copy it too", file_, file);
      index.add(*path, {});
    }
    // LeRobot would go on without normalising.
    if (!index.has(key))
      fail("{}: {} has no statistic {}; use a checkpoint that was fine-tuned on your robot", file_, name,
           key);
    const std::vector<std::int64_t>& shape = index.at(key).shape;
    if (shape.size() != 1 || shape[0] < 1 || shape[0] > 4096 || shape[0] != wanted.value_or(shape[0]))
      index.at(key).refuse("must be one row, as long as its feature's other statistics");
    const int size = static_cast<int>(shape[0]);
    const OwnedTensor stored = index.at(key).read(shape);
    std::vector<float> values(size);
    convert(stored.data, stored.type, values.data(), DType::float32, size);
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      index.at(key).refuse("must be finite");
    return values;
  }

  const PolicyFolder& folder_;
  std::string file_;
  std::map<std::string, Config> steps_;
};

int feature_size(const Config& features, const std::string& name) {
  const std::vector<int> shape = features.object(name).sizes("shape");
  if (shape.size() != 1 || shape[0] > 4096)
    features.object(name).refuse("shape", "must be a list of one length");
  return shape[0];
}

// A robot sends what the data set called each feature.
RequestKeys request_keys_of(const Config& config, const Config& renames) {
  const auto sent_as = [&](const std::string& feature) {
    for (const std::string& name : renames.keys()) {
      if (renames.text(name) == feature) return name;
    }
    return feature;
  };
  const Config inputs = config.object("input_features");
  RequestKeys keys{.state = {{sent_as(kStateFeature), feature_size(inputs, kStateFeature)}}};
  for (const std::string& name : inputs.keys()) {
    if (inputs.object(name).text("type") == "VISUAL" && !name.starts_with("observation.images.empty_camera_"))
      keys.cameras.push_back({sent_as(name)});
  }
  if (keys.cameras.empty() || keys.cameras.size() > kMostViews)
    config.refuse("input_features", fmt::format("must have from 1 to {} cameras", kMostViews));
  return keys;
}

// A joint is left out if its name has one of the excluded words in it.
std::vector<int> relative_columns(const Config& settings, int size) {
  const auto lower = [](std::string text) {
    for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    return text;
  };
  std::vector<std::string> names = settings.texts("action_names");
  names.resize(size);
  std::vector<int> columns;
  for (int i = 0; i < size; ++i) {
    const auto excludes = [&](const std::string& word) {
      return !word.empty() && lower(names[i]).find(lower(word)) != std::string::npos;
    };
    if (std::ranges::none_of(settings.texts("exclude_joints"), excludes)) columns.push_back(i);
  }
  return columns;
}

PiConfig model_settings(const Config& config, const Config& tokenizing) {
  PiConfig c{.adaptive = config.text("type") == "pi05"};
  c.chunk_length = config.size("chunk_size", c.chunk_length, kLongestChunk);
  c.state_width = config.size("max_state_dim", c.state_width, kMostPromptTokens);
  c.steps = config.size("num_inference_steps", c.steps, kMostSteps);
  c.min_period = config.number("min_period", c.min_period);
  c.max_period = config.number("max_period", c.max_period);
  c.max_tokens = tokenizing.size("max_length", {}, kMostPromptTokens);
  if (config.size("n_obs_steps", 1) != 1) config.refuse("n_obs_steps", "must be 1");
  if (tokenizing.text("padding_side", "right") != "right") tokenizing.refuse("padding_side", "must be right");
  return c;
}

void read_fast_settings(const Config& config, Recipe& recipe) {
  FastRecipe& fast = recipe.fast.emplace();
  fast.reply.max_tokens = config.size("max_decoding_steps", fast.reply.max_tokens, kMostPromptTokens);
  fast.skipped_tokens =
      config.real("fast_skip_tokens") == 0 ? 0 : config.size("fast_skip_tokens", fast.skipped_tokens);
  fast.codec_name = config.text("action_tokenizer_name", "lerobot/fast-action-tokenizer");
  ++recipe.config.max_tokens;  // for the second BOS
  if (config.real("n_action_steps").value_or(recipe.config.chunk_length) != recipe.config.chunk_length) {
    recipe.warnings.emplace_back(
        "n_action_steps is not chunk_size, so LeRobot 0.6 gives other actions: it decodes a chunk as if it "
        "were that long, though training encoded all of it");
  }
  if (config.real("temperature").value_or(0) != 0)
    recipe.warnings.emplace_back("the checkpoint has a temperature, but its likeliest tokens are taken");
}

}  // namespace

Recipe lerobot_recipe(const PolicyFolder& folder, const Config& config) {
  const std::string type = config.text("type");
  if (type != "pi0" && type != "pi05" && type != "pi0_fast")
    config.refuse("type", "must be pi0, pi05 or pi0_fast");
  const std::string rename = "rename_observations_processor", relative = "relative_actions_processor",
                    normalise = "normalizer_processor", tokenize = "tokenizer_processor",
                    restore = "unnormalizer_processor", absolute = "absolute_actions_processor",
                    writes = type == "pi0" ? "pi0_new_line_processor"
                                           : type + "_prepare_state_tokenizer_processor_step",
                    encode = "action_tokenizer_processor";  // which only training runs
  // Pi0's prompt has no part in the state, so its steps may come before or after the state's.
  const SavedPipeline before =
      type == "pi0" ? SavedPipeline(folder, "policy_preprocessor.json", {rename, relative, normalise},
                                    {writes, tokenize})
                    : SavedPipeline(folder, "policy_preprocessor.json",
                                    {rename, relative, normalise, writes, tokenize, encode}, {});
  const SavedPipeline after(folder, "policy_postprocessor.json", {restore, absolute}, {});
  before.step(writes);
  if (const Config modes = before.settings(normalise).object("norm_map");
      modes.text("VISUAL", "IDENTITY") != "IDENTITY")
    modes.refuse("VISUAL", "must be IDENTITY");

  Recipe recipe{.trainer = Trainer::lerobot,
                .source = (folder.path() / "config.json").string(),
                .config = model_settings(config, before.step(tokenize).object("config")),
                .keys = request_keys_of(config, before.settings(rename).object("rename_map")),
                .state_in_prompt = type != "pi0"};
  if (type == "pi0_fast") read_fast_settings(config, recipe);
  const int declared = feature_size(config.object("output_features"), "action");
  recipe.state = before.scales(normalise, "STATE", kStateFeature, recipe.keys.state[0].size);
  recipe.action = after.scales(restore, "ACTION", "action", declared);
  if (recipe.action != before.scales(normalise, "ACTION", "action", declared))
    fail("{}: its two pipelines have different statistics for actions, as if from different runs",
         folder.name());
  const int state_size = recipe.keys.state[0].size = static_cast<int>(recipe.state.size());
  const int action_size = static_cast<int>(recipe.action.size());

  const bool is_relative = before.settings(relative).flag("enabled", false);
  if (is_relative != after.settings(absolute).flag("enabled", false))
    fail("{}: only one of its two pipelines has relative actions enabled", folder.name());
  if (is_relative) recipe.deltas = relative_columns(before.settings(relative), action_size);
  if (!recipe.deltas.empty() && recipe.deltas.back() >= state_size)
    fail("{}: column {} of an action is relative, but the state has only {}", recipe.source,
         recipe.deltas.back(), state_size);
  return recipe;
}

}  // namespace ratoon
