#include "policy/groot_recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/error.h"
#include "policy/recipe.h"

namespace ratoon {
namespace {

// Training leaves them in a folder of their own.
Config processor_file(const PolicyFolder& folder, const std::string& name) {
  for (const std::string& place : {name, "processor/" + name}) {
    if (const auto path = folder.find(place)) return Config::read(*path);
  }
  fail("{}: has no {}, which training saved beside the weights", folder.name(), name);
}

bool lists(const Config& modality, const char* list, const std::string& name) {
  return std::ranges::count(modality.texts(list), name) > 0;
}

std::vector<std::string> modality_keys(const Config& modality) {
  std::vector<std::string> keys = modality.texts("modality_keys");
  if (keys.empty() || std::set(keys.begin(), keys.end()).size() < keys.size())
    modality.refuse("modality_keys", "must list one or more different names");
  return keys;
}

void require_one_step(const Config& modality) {
  if (modality.reals("delta_indices").size() != 1)
    modality.refuse("delta_indices", "must have one step, since a history of it is not supported");
}

// Each frame of a camera counts as a camera, and the oldest come first.
void read_cameras(const Config& video, RequestKeys& keys) {
  const std::vector<double> steps = video.reals("delta_indices");
  const std::vector<std::string> names = modality_keys(video);
  if (steps.empty() || std::set(steps.begin(), steps.end()).size() < steps.size() ||
      steps.size() * names.size() > kMostViews)
    video.refuse("delta_indices",
                 fmt::format("must list different steps, for at most {} frames in all", kMostViews));
  keys.frames = static_cast<int>(steps.size());
  for (const double step : steps) {
    for (const std::string& name : names)
      keys.cameras.push_back({"video/" + name + (step == steps.back() ? "" : fmt::format("@{}", step))});
  }
}

// `steps` is how many rows it needs, if it has more than one.
JointGroup read_group(const Config& modality, const std::string& name, const Config& statistics,
                      bool by_percentiles, std::size_t steps) {
  if (!statistics.has(name)) statistics.refuse(name, "must hold this group's statistics");
  const Config own = statistics.object(name);
  const bool by_moments = lists(modality, "mean_std_embedding_keys", name);
  const char* first = by_moments ? "mean" : by_percentiles ? "q01" : "min";
  const char* second = by_moments ? "std" : by_percentiles ? "q99" : "max";
  JointGroup group{.name = name,
                   .scale = by_moments ? JointGroup::Scale::moments : JointGroup::Scale::range,
                   .first = own.rows(first),
                   .second = own.rows(second)};
  group.size = static_cast<int>(group.first[0].size());
  if (group.first.size() > 1 && (steps == 1 || group.first.size() < steps))
    own.refuse(first, steps == 1 ? "must be one row" : fmt::format("must be one row, or {} or more", steps));
  if (group.second.size() != group.first.size() || group.second[0].size() != group.first[0].size())
    own.refuse(second, fmt::format("must have the shape of {}", first));
  return group;
}

void read_state(const Config& settings, const Config& modality, const Config& statistics,
                GrootRecipe& recipe) {
  require_one_step(modality);
  for (const std::string& name : modality_keys(modality)) {
    JointGroup& group = recipe.state.emplace_back(
        read_group(modality, name, statistics, settings.flag("use_percentiles", false), 1));
    if (settings.flag("apply_sincos_state_encoding", false) &&
        lists(modality, "sin_cos_embedding_keys", name))
      group.scale = JointGroup::Scale::sine_and_cosine;
    recipe.keys.state.push_back({"state/" + name, group.size});
  }
  recipe.hides_state = settings.flag("exclude_state", false) || modality.flag("exclude_state", false);
  recipe.clips_state = settings.flag("clip_outliers", true);
}

void read_base(const Config& how, const std::vector<JointGroup>& state, JointGroup& group) {
  const std::string type = how.text("type"), name = how.text("state_key", group.name);
  if (type != "EEF" && type != "NON_EEF") how.refuse("type", "must be EEF or NON_EEF");
  if (type == "EEF" && (how.text("format") != "XYZ_ROT6D" || group.size != 9))
    how.refuse("format", "must be XYZ_ROT6D, of 9 numbers, for a relative pose");
  group.base = type == "EEF" ? JointGroup::Base::pose : JointGroup::Base::offset;
  for (const JointGroup& part : state) {
    if (part.name == name && part.size == group.size) return;
    group.base_column += part.size;
  }
  how.refuse("state_key", fmt::format("must name a group of the state with {} numbers, as {} has", group.size,
                                      group.name));
}

void read_actions(const Config& settings, const Config& modality, const Config& statistics,
                  GrootRecipe& recipe) {
  const std::size_t steps = modality.reals("delta_indices").size();
  if (steps == 0) modality.refuse("delta_indices", "must list a chunk's steps");
  recipe.chunk_length = static_cast<int>(steps);
  const std::vector<std::string> names = modality_keys(modality);
  const std::vector<Config> hows = modality.objects("action_configs");
  if (!hows.empty() && hows.size() != names.size())
    modality.refuse("action_configs", "must have an entry for each of modality_keys");
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::string kind = hows.empty() ? "ABSOLUTE" : hows[i].text("rep");
    if (kind != "ABSOLUTE" && kind != "RELATIVE" && kind != "DELTA")
      hows[i].refuse("rep", "must be ABSOLUTE, RELATIVE or DELTA");
    const bool is_relative = kind == "RELATIVE" && settings.flag("use_relative_action", false);
    JointGroup& group = recipe.action.emplace_back(
        read_group(modality, names[i], statistics.object(is_relative ? "relative_action" : "action"),
                   !is_relative && settings.flag("use_percentiles", false), steps));
    if (is_relative) read_base(hows[i], recipe.state, group);
  }
}

FrameRules read_frame_rules(const Config& settings) {
  constexpr int kLongestEdge = 896;
  if (!settings.flag("use_albumentations", false))
    settings.refuse("use_albumentations", "must be true, since torchvision's resizing is not supported");
  const auto first_of = [&](const char* key) {
    const std::vector<int> sides = settings.sizes(key);
    if (sides.size() != 2 || sides[0] > kLongestEdge)
      settings.refuse(key, fmt::format("must be a height and a width of at most {}", kLongestEdge));
    return sides[0];
  };
  const FrameRules rules{.letterbox = settings.flag("letter_box_transform", false),
                         .edge = settings.has("shortest_image_edge")
                                     ? settings.size("shortest_image_edge", {}, kLongestEdge)
                                     : first_of("image_target_size"),
                         .crop = settings.has("crop_fraction")
                                     ? settings.number("crop_fraction")
                                     : 1.0 * first_of("image_crop_size") / first_of("image_target_size")};
  if (rules.crop > 1 || rules.crop * rules.edge < 16)
    settings.refuse("crop_fraction", "must be at most 1, and leave 16 pixels or more");
  return rules;
}

// Those that can be run.
void check_embodiment(const std::string& embodiment, const std::string& model, const Config& modalities,
                      const Config& statistics) {
  std::vector<std::string> known = modalities.keys();
  std::erase_if(known, [&](const std::string& tag) { return !statistics.has(tag); });
  if (known.empty()) fail("{}: has no embodiment with both modalities and statistics", model);
  if (std::ranges::count(known, embodiment) > 0) return;
  if (embodiment.empty()) fail("embodiment: must name the robot; {} has {}", model, fmt::join(known, ", "));
  fail(R"(embodiment: {} has no {} for "{}"; it has {})", model,
       modalities.has(embodiment) ? "statistics" : "modalities", embodiment, fmt::join(known, ", "));
}

}  // namespace

GrootRecipe GrootRecipe::read(const PolicyFolder& folder, const std::string& embodiment) {
  const Config settings = processor_file(folder, "processor_config.json").object("processor_kwargs");
  const Config all_modalities = settings.object("modality_configs");
  const Config all_statistics = processor_file(folder, "statistics.json");
  check_embodiment(embodiment, folder.name(), all_modalities, all_statistics);
  const Config modalities = all_modalities.object(embodiment), statistics = all_statistics.object(embodiment);
  const Config slots = processor_file(folder, "embodiment_id.json");
  const double slot = slots.real(embodiment).value_or(-1);
  if (slot < 0 || slot > 1 << 20 || slot != static_cast<int>(slot))
    slots.refuse(embodiment, "must be this embodiment's slot, a whole number from 0 up");
  // Only training reads the last two.
  const std::set<std::string> usual = {"video", "state", "action", "language", "mask", "rl_info"};
  for (const std::string& name : modalities.keys()) {
    if (!usual.contains(name) && modalities.has(name))
      modalities.refuse(name, "must be absent, since only video, state, action and language are supported");
  }
  if (settings.flag("use_mean_std", false))
    settings.refuse("use_mean_std", "must be false; name such groups in mean_std_embedding_keys");

  GrootRecipe recipe{.source = fmt::format("{}: embodiment {}", folder.name(), embodiment),
                     .slot = static_cast<int>(slot),
                     .frames = read_frame_rules(settings),
                     .simplifies_task = settings.flag("formalize_language", true),
                     .modalities = modalities.json()};
  read_cameras(modalities.object("video"), recipe.keys);
  read_state(settings, modalities.object("state"), statistics.object("state"), recipe);
  read_actions(settings, modalities.object("action"), statistics, recipe);
  // Training may draw among several wordings, and GR00T's server reads the first.
  require_one_step(modalities.object("language"));
  recipe.keys.task_key = "language/" + modality_keys(modalities.object("language"))[0];

  std::string parts;
  for (const StatePart& part : recipe.keys.state) parts += fmt::format("{} ({}), ", part.key, part.size);
  recipe.keys.advice =
      fmt::format("; {} reads {}, {}{}", embodiment, recipe.keys.camera_list(), parts, recipe.keys.task_key);
  return recipe;
}

}  // namespace ratoon
