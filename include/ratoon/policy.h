#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ratoon/error.h"
#include "ratoon/image.h"
#include "ratoon/options.h"

namespace ratoon {

/// What a robot sees and is asked, as it comes from its sensors.
struct Observation {
  /// By camera, at any size. A name is a Camera's key, or its part after the last "/" or ".".
  std::map<std::string, Image> images;
  std::vector<double> state;
  std::string prompt;  ///< The task. If empty, the policy's default.
};

/// Commands for consecutive control steps, in the robot's own units.
using Actions = std::vector<std::vector<double>>;

/// A policy's answer.
struct Inference {
  Actions actions;
  double model_ms = 0;  ///< From prepared inputs to the model's chunk, with any wait for its turn.
};

/// A camera that a policy reads, by its key in a request.
struct Camera {
  std::string key;
  bool required = true;
};

/// So many of the numbers of a state or an action, which a message has under this key.
struct StatePart {
  std::string key;
  int size = 0;
};

/// How a new chunk's pull toward the last one fades.
enum class ChunkSchedule { linear, exponential, ones, zeros };

/// Real-time chunking: a chunk continues from what the robot has yet to execute of the last.
struct Continuation {
  Actions previous_actions;  ///< As `infer` gave them, from the step at which the observation was taken.
  int inference_delay = 0;   ///< Steps that will be executed before the new chunk arrives.
  std::optional<int> execution_horizon;       ///< From this step on, the chunk is free. Default: 10.
  std::optional<double> max_guidance_weight;  ///< Default: 10, or the number of flow steps if that is less.
  std::optional<ChunkSchedule> schedule;      ///< Default: linear.
};

/// How one chunk is drawn.
struct InferOptions {
  std::optional<std::uint64_t> seed;  ///< Of the noise. Default: random.
  std::vector<float> noise;           ///< In place of a seed: noise_length() rows of noise_size().
  std::optional<Continuation> continuation;
};

/// What a policy's checkpoint does not say. These are fixed when it is loaded.
struct PolicyOptions {
  std::string preset;      ///< For an openpi folder: the name of its training config, or a JSON file.
  std::string norm_stats;  ///< For an openpi folder: its norm_stats.json, if that is not under assets/.
  std::string tokenizer;   ///< PaliGemma's, or for GR00T Qwen3's, if the folder has none.
  std::string adapter;     ///< A PEFT folder, which is merged into the weights.
  std::string default_prompt;
  std::vector<std::string>
      optional_cameras;  ///< May be absent from an observation, as they were in training.
  int chunk_length = 0;  ///< 0 takes the checkpoint's.
  int flow_steps = 0;    ///< 0 takes the checkpoint's.
  /// Prepare the state and the images as LeRobot 0.4 did, for a checkpoint that was trained with it.
  /// Unset is no, with a warning if the checkpoint may be that old.
  std::optional<bool> lerobot_0_4;
  std::string action_tokenizer;  ///< For Pi0-FAST: the folder of its codec, if that is not action_tokenizer/.
  std::string embodiment;        ///< For GR00T, which needs it: the robot's tag in the checkpoint.
  /// For GR00T: pad frames to a square. Unset takes the checkpoint's word, with a warning if that is in
  /// doubt.
  std::optional<bool> letterbox;
};

/// A robot policy, Pi or GR00T, from raw observations to actions.
///
///     auto policy = Policy::from_pretrained("pi05_libero", {.preset = "pi05_libero"});
///     auto chunk = policy.infer({.images = frames, .state = state, .prompt = "open the drawer"});
class Policy {
 public:
  /// Loads a LeRobot, openpi or GR00T folder, or a Hugging Face id through the hub cache.
  static Policy from_pretrained(const std::string& model, const PolicyOptions& policy = {},
                                const EngineOptions& engine = {}, const CheckpointOptions& checkpoint = {});

  Policy(Policy&&) noexcept;
  Policy& operator=(Policy&&) noexcept;
  ~Policy();

  /// A chunk of chunk_length() actions, which are all finite. Threads may share a policy: their calls take
  /// turns. Throws InputError for an observation that breaks a rule. A prompt is never cut.
  Inference infer(const Observation& observation, const InferOptions& options = {});

  std::vector<Camera> cameras() const;
  /// In the order in which Observation::state has them.
  std::vector<StatePart> state_parts() const;
  int state_size() const;
  /// In the order of an action's columns: GR00T's groups, or for Pi one part, "actions".
  std::vector<StatePart> action_parts() const;
  int action_size() const;
  int chunk_length() const;
  /// The model's own width of an action, to which every robot's is padded. 0 for Pi0-FAST, which has no
  /// noise.
  int noise_size() const;
  /// The rows that the model draws. GR00T may keep fewer for its chunk.
  int noise_length() const;
  /// What loading found that may be a mistake, and could not be sure of.
  std::vector<std::string> warnings() const;

 private:
  friend class PolicyRunner;
  struct Impl;
  explicit Policy(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace ratoon
