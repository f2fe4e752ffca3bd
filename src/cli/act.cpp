#include "cli/act.h"

#include <limits>
#include <memory>

#include "cli/act_input.h"
#include "cli/act_recording.h"
#include "cli/announce.h"
#include "cli/flags.h"
#include "cli/npz.h"
#include "cli/output.h"
#include "cli/policy_flags.h"
#include "core/error.h"
#include "core/files.h"
#include "core/json.h"
#include "policy/guidance.h"
#include "policy/policy_runner.h"
#include "text/blank.h"

namespace ratoon {
namespace {

constexpr double kDefaultTolerance = 0.01;

struct ActArguments {
  std::string model;
  PolicyOptions policy;
  CheckpointOptions checkpoint;
  EngineOptions engine{.warm_up = false};

  std::vector<std::string> images, state;
  std::optional<std::string> prompt;
  std::string noise;
  std::optional<std::uint64_t> seed;

  std::string previous_actions;
  Continuation continuation;
  std::optional<int> inference_delay;
  ChunkSchedule schedule = ChunkSchedule::linear;

  std::string recording;
  std::optional<double> tolerance;
};

Observation given_observation(const ActArguments& arguments) {
  if (arguments.prompt) {
    require_utf8(*arguments.prompt, "--prompt");
    if (is_blank(*arguments.prompt)) fail("--prompt: must not be blank");
  }
  return {read_camera_images(arguments.images), read_robot_state(arguments.state),
          arguments.prompt.value_or("")};
}

std::optional<Continuation> given_continuation(const ActArguments& arguments) {
  if (arguments.previous_actions.empty()) return std::nullopt;
  Continuation continuation = arguments.continuation;
  continuation.previous_actions = read_actions(arguments.previous_actions);
  continuation.inference_delay = arguments.inference_delay.value_or(continuation.inference_delay);
  continuation.schedule = arguments.schedule;
  if (continuation.previous_actions.empty()) return std::nullopt;
  return continuation;
}

// The weights come last, so that bad input is refused without the wait for them.
Actions load_and_infer(const ActArguments& arguments, const PolicyOutline& outline,
                       const ObservationView& observation, const InferOptions& options) {
  note_warnings(outline);
  if (const std::string warning = continuation_warning(options); !warning.empty())
    note(fmt::format("warning: {}\n", warning));
  cpu::ThreadPool alone(1);
  outline.processor->prepare(observation, alone);
  if (options.continuation) outline.processor->to_model(options.continuation->previous_actions, observation);
  PolicyRunner runner(outline, arguments.engine);
  announce(arguments.model, arguments.engine, runner.status());
  return runner.infer(observation, options).actions;
}

void act_on_flags(const ActArguments& arguments) {
  const Observation observation = given_observation(arguments);
  InferOptions options{.seed = arguments.seed, .continuation = given_continuation(arguments)};
  std::optional<StoredArray> noise;
  if (!arguments.noise.empty()) noise = parse_npy(read_bytes(arguments.noise), arguments.noise);

  const PolicyOutline outline = PolicyOutline::read(arguments.model, arguments.policy, arguments.checkpoint);
  const PolicyShape shape = outline.family->shape();
  if (noise) options.noise = noise_of(noise->view(), arguments.noise, shape.noise_length(), shape.noise_size);
  print(Json{{"actions", load_and_infer(arguments, outline, ObservationView::of(observation), options)}}
            .dump() +
        "\n");
}

void act_on_recording(const ActArguments& arguments) {
  const std::map<std::string, StoredArray> arrays = read_npz(arguments.recording);
  const PolicyOutline outline = PolicyOutline::read(arguments.model, arguments.policy, arguments.checkpoint);
  const auto recorded = RecordedInference::of(arrays, arguments.recording, outline);
  const Actions actions = load_and_infer(arguments, outline, recorded.observation, recorded.options);

  const auto errors = ActionErrors::between(actions, recorded.actions, outline.processor->action_spreads());
  const double tolerance = arguments.tolerance.value_or(kDefaultTolerance);
  const Json result = {{"actions", actions},
                       {"largest_error", errors.largest},
                       {"relative_error", errors.relative},
                       {"tolerance", tolerance}};
  print(result.dump() + "\n");
  const bool agrees = errors.relative <= tolerance;
  const std::string verdict = fmt::format(
      "the relative error is {:.3g}, in column {}, {} the tolerance of {}; the largest error is {:.3g}",
      errors.relative, errors.column, agrees ? "within" : "beyond", tolerance, errors.largest);
  if (!agrees) throw Error(verdict);
  note(verdict + "\n");
}

void run_act(const ActArguments& arguments) {
  if (arguments.model.empty())
    fail("--model is required: a LeRobot, openpi or GR00T folder, or a Hugging Face id");
  check_device_flag(arguments.engine);
  if (arguments.recording.empty()) return act_on_flags(arguments);
  act_on_recording(arguments);
}

FlagGroup observation_flags(ActArguments& arguments) {
  return {
      "Observation",
      {
          repeated_flag("--image", "NAME=FILE", arguments.images,
                        "A camera's PNG or JPEG; once for each camera"),
          {"--state", Flag::Takes::words, "X...", "The robot's state: numbers, or a text or .npy file",
           [&arguments](const std::vector<std::string>& words) { arguments.state = words; }},
          text_flag("--prompt", arguments.prompt, "The task"),
          name_flag("--noise", "FILE", arguments.noise, "The noise to start from, as .npy"),
          range_flag<std::uint64_t>("--seed", arguments.seed, 0, std::numeric_limits<std::uint64_t>::max(),
                                    "Makes the noise repeatable [random]"),
      }};
}

FlagGroup chunking_flags(ActArguments& arguments) {
  Continuation& continuation = arguments.continuation;
  return {"Real-time chunking",
          {
              name_flag("--previous-actions", "FILE", arguments.previous_actions,
                        "The unexecuted rest of the last chunk, as JSON or .npy"),
              range_flag("--inference-delay", arguments.inference_delay, 0, std::numeric_limits<int>::max(),
                         fmt::format("Steps that run before the new chunk arrives [{}]",
                                     continuation.inference_delay)),
              range_flag("--execution-horizon", continuation.execution_horizon, 1,
                         std::numeric_limits<int>::max(), "From this step on, the chunk is free [10]"),
              range_flag("--max-guidance-weight", continuation.max_guidance_weight, 1e-6, 1e6,
                         "Limits the pull toward the last chunk [10, or the flow steps if fewer]"),
              schedule_flag(arguments.schedule),
          }};
}

FlagGroup comparison_flags(ActArguments& arguments) {
  return {"Checking",
          {
              name_flag("--compare", "FILE", arguments.recording,
                        "A recorded observation, noise and actions, as .npz"),
              range_flag("--tolerance", arguments.tolerance, 0.0, 1e6,
                         fmt::format("A larger relative error exits with 1 [{}]", kDefaultTolerance)),
          }};
}

}  // namespace

Command act_command() {
  const auto arguments = std::make_shared<ActArguments>();
  return {
      .name = "act",
      .summary = "Compute a robot's next actions from its cameras, state and task",
      .example =
          R"(ratoon act --model DIR --image top=top.png --state 0,0.4,1.2,0,0,1 --prompt "open the drawer")",
      .groups = {observation_flags(*arguments),
                 policy_checkpoint_flags(arguments->model, arguments->checkpoint),
                 policy_flags(arguments->policy), chunking_flags(*arguments), comparison_flags(*arguments),
                 policy_engine_flags(arguments->engine)},
      .exclusive = {{"--compare", "--noise", "--seed"},
                    {"--compare", "--image"},
                    {"--compare", "--state"},
                    {"--compare", "--prompt"},
                    {"--compare", "--previous-actions"}},
      .dependent = {{"--previous-actions", "--inference-delay", "--execution-horizon",
                     "--max-guidance-weight", "--schedule"},
                    {"--compare", "--tolerance"}},
      .run = [arguments] { run_act(*arguments); },
  };
}

}  // namespace ratoon
