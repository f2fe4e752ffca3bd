#include "cli/policy_flags.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "cli/flags.h"
#include "cli/output.h"
#include "core/error.h"
#include "policy/policy_outline.h"
#include "policy/recipe.h"

namespace ratoon {
namespace {

FlagGroup only_flags(FlagGroup group, std::initializer_list<std::string_view> names) {
  std::erase_if(group.flags,
                [&](const Flag& flag) { return std::ranges::find(names, flag.name) == names.end(); });
  return group;
}

}  // namespace

FlagGroup policy_flags(PolicyOptions& options) {
  return {
      "Robot policy",
      {
          name_flag("--preset", "NAME|FILE", options.preset,
                    "For an openpi folder: its training config, such as pi05_libero, or a JSON file"),
          name_flag("--norm-stats", "FILE", options.norm_stats,
                    "For an openpi folder: its norm_stats.json [under assets/]"),
          name_flag("--embodiment", "TAG", options.embodiment,
                    "For GR00T: the robot, such as new_embodiment"),
          sign_flag("--letterbox", options.letterbox, "For GR00T: pad frames to a square [the checkpoint's]"),
          name_flag("--tokenizer", "FILE", options.tokenizer,
                    "PaliGemma's, Gemma 3's, or for GR00T Qwen3's [the folder's]"),
          name_flag("--action-tokenizer", "FOLDER", options.action_tokenizer,
                    "For Pi0-FAST: its FAST codec [action_tokenizer/ in the folder]"),
          name_flag("--adapter", "FOLDER", options.adapter, "A PEFT adapter to merge into the weights"),
          name_flag("--default-prompt", "TEXT", options.default_prompt, "The task, where none is given"),
          repeated_flag("--optional-camera", "NAME", options.optional_cameras,
                        "May be absent, as it was in training; once for each such camera"),
          count_flag("--chunk-length", options.chunk_length, "Actions in a chunk [the checkpoint's]",
                     kLongestChunk),
          count_flag("--flow-steps", options.flow_steps, "From noise to actions [the checkpoint's]",
                     kMostSteps),
          sign_flag("--lerobot-0-4", options.lerobot_0_4,
                    "Prepare inputs as LeRobot 0.4 did, for a checkpoint trained with it"),
      }};
}

FlagGroup policy_checkpoint_flags(std::string& model, CheckpointOptions& options) {
  return only_flags(checkpoint_flags(model, options), {"--model", "--revision", "--local-files-only"});
}

FlagGroup policy_engine_flags(EngineOptions& options) {
  return only_flags(engine_flags(options), {"--device", "--threads", "--dtype", "--weights",
                                            "--exact-activations", "--portable-kernels", "--cuda-graphs"});
}

void note_warnings(const PolicyOutline& outline) {
  for (const std::string& warning : outline.warnings) note(fmt::format("warning: {}\n", warning));
}

void refuse_if_policy(const std::string& model, const CheckpointOptions& options) {
  CheckpointOptions offline = options;
  offline.local_files_only = true;
  try {
    if (!is_policy(model, offline)) return;
  } catch (const Error&) {
    return;  // the first failure says more
  }
  fail("{}: is a robot policy and no language model; use `ratoon act` or `ratoon serve`", model);
}

}  // namespace ratoon
