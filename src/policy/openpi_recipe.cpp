#include "policy/openpi_recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/error.h"
#include "policy/aloha.h"

namespace ratoon {
namespace {

// Pi0-FAST's black view goes in place of the %.
constexpr const char* kLibero = R"(
    "cameras": ["observation/image", "observation/wrist_image"%], "state": [{"key": "observation/state", "size": 8}],
    "action_size": 7, "asset_id": "physical-intelligence/libero")";
constexpr const char* kDroid = R"(
    "cameras": ["observation/exterior_image_1_left"%, "observation/wrist_image_left"],
    "state": [{"key": "observation/joint_position", "size": 7},
              {"key": "observation/gripper_position", "size": 1}],
    "action_size": 8, "asset_id": "droid")";
constexpr const char* kAloha = R"(
    "cameras": ["images/cam_high", "images/cam_left_wrist", "images/cam_right_wrist"],
    "optional_cameras": ["images/cam_left_wrist", "images/cam_right_wrist"], "ignored_cameras": ["images/cam_low"],
    "state": [{"key": "state", "size": 14}], "action_size": 14, "chunk_length": 50, "asset_id": "trossen",
    "delta_columns": [0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12], "adapt_aloha": true,
    "reset_pose": [0, -1.5, 1.5, 0, 0, 0])";

// openpi's training configs, in the format of a user's file.
const std::map<std::string, std::pair<const char*, const char*>> kPresets = {
    {"pi0_libero", {kLibero, R"("model": "pi0", "chunk_length": 50, "delta_columns": [0, 1, 2, 3, 4, 5])"}},
    {"pi05_libero", {kLibero, R"("model": "pi05", "chunk_length": 10, "state_in_prompt": false)"}},
    {"pi0_droid", {kDroid, R"("model": "pi0", "chunk_length": 10)"}},
    {"pi05_droid", {kDroid, R"("model": "pi05", "chunk_length": 15)"}},
    {"pi0_fast_libero", {kLibero, R"("model": "pi0_fast", "chunk_length": 10, "max_tokens": 180,
                                     "delta_columns": [0, 1, 2, 3, 4, 5])"}},
    {"pi0_fast_droid", {kDroid, R"("model": "pi0_fast", "chunk_length": 10)"}},
    {"pi0_aloha", {kAloha, R"("model": "pi0")"}},
    {"pi05_aloha", {kAloha, R"("model": "pi05")"}},
};

Config read_preset(const std::string& name, const std::string& model) {
  if (const auto found = kPresets.find(name); found != kPresets.end()) {
    std::string text = fmt::format(R"({{"version": 1, {}, {}}})", found->second.first, found->second.second);
    if (const std::size_t gap = text.find('%'); gap != std::string::npos)
      text.replace(gap, 1, name.starts_with("pi0_fast") ? ", null" : "");
    return Config::parse(text, name);
  }
  if (std::error_code ignored; std::filesystem::exists(name, ignored)) return Config::read(name);
  std::string choices;
  for (const auto& preset : kPresets) choices += preset.first + ", ";
  if (!name.empty()) fail(R"(preset: must be {}or a JSON file, but "{}" is none of them)", choices, name);
  fail("{}: an openpi checkpoint does not record its robot, so it needs a preset: {}or a JSON file", model,
       choices);
}

// A misspelt key would quietly change the robot's actions.
void check_preset_keys(const Config& preset, const std::string& name) {
  static const std::set<std::string> known = {
      "version",       "model",           "cameras",      "optional_cameras", "ignored_cameras",
      "state",         "action_size",     "chunk_length", "asset_id",         "delta_columns",
      "normalization", "state_in_prompt", "max_tokens",   "adapt_aloha",      "reset_pose"};
  if (preset.size("version") != 1) preset.refuse("version", "must be 1 for this release of Ratoon");
  for (const std::string& key : preset.keys()) {
    if (!known.contains(key))
      fail(R"({}: has the key "{}", but a preset's are {})", name, key, fmt::join(known, ", "));
  }
}

RequestKeys preset_keys(const Config& preset) {
  RequestKeys keys;
  const std::vector<std::optional<std::string>> views = preset.texts_or_nulls("cameras");
  std::vector<std::string> cameras;
  for (const auto& view : views) {
    if (view) cameras.push_back(*view);
  }
  if (cameras.empty() || views.size() > kMostViews ||
      std::set(cameras.begin(), cameras.end()).size() < cameras.size())
    preset.refuse("cameras", fmt::format("must list from 1 to {} different keys", kMostViews));
  for (const std::string& key : cameras) keys.cameras.push_back({key});
  for (const std::string& key : preset.texts("optional_cameras")) {
    const auto camera = std::ranges::find(keys.cameras, key, &Camera::key);
    if (camera == keys.cameras.end()) preset.refuse("optional_cameras", "must be among the cameras");
    camera->required = false;
  }
  keys.ignored_cameras = preset.texts("ignored_cameras");
  for (const std::string& key : keys.ignored_cameras) {
    if (std::ranges::count(cameras, key) > 0)
      preset.refuse("ignored_cameras", "must not be among the cameras");
  }
  // A list, since tools reorder an object's keys.
  for (const Config& part : preset.objects("state"))
    keys.state.push_back({part.text("key"), part.size("size", {}, 4096)});
  if (keys.state.empty()) preset.refuse("state", "must list the key and size of each part");
  return keys;
}

// A null among the cameras is a view that training filled with black.
void read_fast_preset(const Config& preset, bool is_fast, Recipe& recipe) {
  const std::vector<std::optional<std::string>> views = preset.texts_or_nulls("cameras");
  if (!is_fast) {
    if (views.size() > recipe.keys.cameras.size())
      preset.refuse("cameras", "may have a null only for pi0_fast");
    return;
  }
  if (!recipe.state_in_prompt) preset.refuse("state_in_prompt", "must be true for pi0_fast");
  recipe.fast = {.reply = {.skips_position = true}, .codec_name = "physical-intelligence/fast"};
  for (const auto& view : views) recipe.is_black.push_back(!view);
  if (views.size() >= 3) return;
  recipe.warnings.emplace_back(
      "openpi's examples train Pi0-FAST on three views; if training filled one with black, the preset's "
      "cameras need a null in its place");
}

// A base checkpoint has several robots' statistics, so the only ones in a folder need not be the right ones.
std::filesystem::path find_statistics(const PolicyFolder& folder, const std::string& asset) {
  if (const auto path = folder.find(fmt::format("assets/{}/norm_stats.json", asset)); path && !asset.empty())
    return *path;
  std::set<std::string> others;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator it(folder.path() / "assets", error), end;
       !error && it != end; it.increment(error)) {
    if (it->path().filename() == "norm_stats.json") others.insert(it->path().string());
  }
  fail("{}: {}, so norm_stats must name the statistics that it was trained with{}{}", folder.name(),
       asset.empty() ? "the preset has no asset_id" : fmt::format("has no assets/{}/norm_stats.json", asset),
       others.empty() ? "" : "; it has ", fmt::join(others, ", "));
}

// Older files pad each list to the model's width, with zeros. Anything else there is another robot's.
std::vector<ColumnScale> openpi_scales(const Config& statistics, bool quantiles, int size) {
  const auto list = [&](const char* key) {
    std::vector<double> numbers = statistics.reals(key);
    if (std::ssize(numbers) < size ||
        std::any_of(numbers.begin() + size, numbers.end(), [](double x) { return x != 0; }))
      statistics.refuse(key, fmt::format("must have the preset's {} numbers", size));
    return numbers;
  };
  const char* spread_key = quantiles ? "q99" : "std";
  const std::vector<double> first = list(quantiles ? "q01" : "mean"), second = list(spread_key);
  std::vector<ColumnScale> scales;
  for (int i = 0; i < size; ++i) {
    const double spread = quantiles ? second[i] - first[i] : second[i];
    if (spread < 0)
      statistics.refuse(spread_key, quantiles ? "must not be below q01" : "must not be negative");
    scales.push_back(quantiles ? ColumnScale::of_range(first[i], spread + 1e-6)
                               : ColumnScale::of_moments(first[i], spread + 1e-6, 0));
  }
  return scales;
}

}  // namespace

Recipe openpi_recipe(const PolicyFolder& folder, const Config& config, const PolicyOptions& options) {
  const Config preset = read_preset(options.preset, folder.name());
  check_preset_keys(preset, options.preset);
  const std::string model = preset.text("model");
  if (model != "pi0" && model != "pi05" && model != "pi0_fast")
    preset.refuse("model", "must be pi0, pi05 or pi0_fast");
  const bool is_pi05 = model == "pi05", is_fast = model == "pi0_fast";
  const int usual_tokens = is_fast ? 250 : is_pi05 ? 200 : 48;

  Recipe recipe{.source = options.preset,
                .config = {.adaptive = is_pi05,
                           .max_tokens = preset.size("max_tokens", usual_tokens, kMostPromptTokens),
                           .chunk_length = preset.size("chunk_length", {}, kLongestChunk)},
                .keys = preset_keys(preset),
                .state_in_prompt = preset.flag("state_in_prompt", model != "pi0"),
                .aloha = preset.flag("adapt_aloha", false),
                .reset_pose = preset.reals("reset_pose")};
  read_fast_preset(preset, is_fast, recipe);
  // It is the one trace of the training config that a converted folder has.
  const int length = recipe.config.chunk_length;
  if (const int trained = config.size("action_horizon", length);
      trained != length && options.chunk_length == 0) {
    fail(
        "{}: was trained on chunks of {}, but {} has {}; check the preset, and if it is right, set "
        "chunk_length",
        folder.name(), trained, options.preset, length);
  }

  const int state_size = recipe.keys.state_size();
  const int action_size = preset.size("action_size", {}, 4096);
  if (recipe.aloha && (state_size != aloha::kColumns || action_size != aloha::kColumns))
    preset.refuse("adapt_aloha", "must be false unless the state and an action have 14 numbers");
  std::set<int> deltas;
  for (const double column : preset.reals("delta_columns")) {
    if (column < 0 || column >= std::min(state_size, action_size) || column != static_cast<int>(column))
      preset.refuse("delta_columns", "must be columns, from 0, of both the state and an action");
    if (!deltas.insert(static_cast<int>(column)).second)
      preset.refuse("delta_columns", "must name each column once, and is no mask");
  }
  recipe.deltas = {deltas.begin(), deltas.end()};

  const std::string mode = preset.text("normalization", model == "pi0" ? "mean_std" : "quantiles");
  if (mode != "quantiles" && mode != "mean_std")
    preset.refuse("normalization", "must be quantiles or mean_std");
  const Config statistics =
      Config::read(options.norm_stats.empty() ? find_statistics(folder, preset.text("asset_id", ""))
                                              : std::filesystem::path(options.norm_stats))
          .object("norm_stats");
  recipe.state = openpi_scales(statistics.object("state"), mode == "quantiles", state_size);
  recipe.action = openpi_scales(statistics.object("actions"), mode == "quantiles", action_size);
  return recipe;
}

}  // namespace ratoon
