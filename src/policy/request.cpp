#include "policy/request.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cfloat>
#include <climits>
#include <cmath>
#include <limits>
#include <utility>

#include "core/error.h"
#include "core/files.h"
#include "core/json.h"
#include "policy/guidance.h"
#include "policy/request_array.h"
#include "text/unicode.h"

namespace ratoon {
namespace {

// A key or a word that the client chose, for a message.
std::string client_word(std::string_view text) {
  constexpr std::size_t kShown = 60;
  return repair_utf8(text.substr(0, kShown)) + (text.size() > kShown ? "..." : "");
}

[[noreturn]] void refuse_absent_key(const PolicyRequest& request, std::string_view what,
                                    const std::string& key, std::string_view advice = "") {
  constexpr std::size_t kShown = 16;
  std::vector<std::string> given;
  for (const auto& entry : request) {
    given.push_back(given.size() < kShown ? client_word(entry.first) : "...");
    if (given.size() > kShown) break;
  }
  if (given.empty()) fail("{}: this {} is missing; the request is empty", key, what);
  fail("{}: this {} is missing; the request has {}{}", key, what, fmt::join(given, ", "), advice);
}

const Array* array_under(const PolicyRequest& request, const std::string& key) {
  const auto found = request.find(key);
  if (found == request.end()) return nullptr;
  const Array* array = std::get_if<Array>(&found->second);
  if (array == nullptr) fail("{}: must hold numbers, not text or bytes", key);
  if (array->dtype == "|O") fail("{}: must hold only numbers, in lists of equal lengths", key);
  return array;
}

std::optional<std::string> text_under(const PolicyRequest& request, const std::string& key) {
  const auto found = request.find(key);
  if (found == request.end()) return std::nullopt;
  const Array* array = std::get_if<Array>(&found->second);
  if (array != nullptr && array->dtype == "|O") fail("{}: must be text, not a list", key);
  std::string text = array != nullptr ? string_of(*array, key) : std::get<std::string>(found->second);
  require_utf8(text, key);
  return text;
}

// A camera's own array, or its place in a stack of frames.
std::optional<Array> frame_under(const PolicyRequest& request, const RequestKeys& keys, std::size_t camera) {
  const std::size_t views = keys.cameras.size() / keys.frames;
  const std::string& newest = keys.cameras[keys.cameras.size() - views + camera % views].key;
  // Only GR00T has a task key, and its clients stack even a single frame.
  const Array* stack = keys.frames > 1 || !keys.task_key.empty() ? array_under(request, newest) : nullptr;
  if (stack != nullptr && unbatched(*stack, 3).size() > 3) {
    const std::span<const std::int64_t> shape = unbatched(*stack, 4);
    if (shape.size() == 4 && std::cmp_not_equal(shape[0], keys.frames))
      fail("{}: the policy reads {} frame{} of this camera at a time, not {}", newest, keys.frames,
           keys.frames > 1 ? "s" : "", shape[0]);
    return entry_of(*stack, shape, static_cast<std::int64_t>(camera / views), keys.frames, newest);
  }
  const Array* own = array_under(request, keys.cameras[camera].key);
  return own != nullptr ? std::optional(*own) : std::nullopt;
}

// Without this, a misspelt optional camera would leave the robot blind in one eye, and nobody told.
void refuse_stray_images(const PolicyRequest& request, const RequestKeys& keys) {
  for (const std::string& key : unread_keys(request, keys)) {
    const Array* array = std::get_if<Array>(&request.at(key));
    if (array == nullptr) continue;
    const std::span<const std::int64_t> shape = unbatched(*array, 3);
    if (shape.size() == 3 && (shape[0] == 3 || shape[2] == 3))
      fail("{}: names none of the policy's cameras, {}, of which one is absent", client_word(key),
           keys.camera_list());
  }
}

std::vector<double> joined_state(const PolicyRequest& request, const RequestKeys& keys) {
  std::vector<double> state;
  for (const auto& [key, size] : keys.state) {
    const Array* array = array_under(request, key);
    if (array == nullptr) refuse_absent_key(request, "part of the state", key, keys.advice);
    const std::span<const std::int64_t> shape = unbatched(*array, 1);
    if (shape.size() > 1 || (shape.empty() ? 1 : shape[0]) != size) {
      fail("{}: must have {} number{}, but its shape is {}", key, size, size == 1 ? "" : "s",
           shape_text(array->shape));
    }
    for (const double number : numbers_of(*array, key)) {
      if (!std::isfinite(number)) fail("{}: must be finite, but holds {}", key, number);
      state.push_back(number);
    }
  }
  return state;
}

// Empty for the default, which must not stand in for a task that was sent under another robot's key.
std::string task_in(const PolicyRequest& request, const RequestKeys& keys) {
  for (const std::string& key : {std::string("prompt"), keys.task_key, std::string("task")}) {
    const std::optional<std::string> task = key.empty() ? std::nullopt : text_under(request, key);
    if (task && !task->empty()) return *task;
  }
  for (const std::string& key : unread_keys(request, keys)) {
    if (key.starts_with("prompt/")) fail("prompt: must be text, not a map");
    if (!keys.task_key.empty() && (key.starts_with("language") || key.starts_with("annotation")))
      fail("{}: is not where this policy reads its task{}", client_word(key), keys.advice);
  }
  return "";
}

ChunkSchedule schedule_named(const std::string& name) {
  for (const auto schedule :
       {ChunkSchedule::linear, ChunkSchedule::exponential, ChunkSchedule::ones, ChunkSchedule::zeros}) {
    if (name == name_of(schedule)) return schedule;
  }
  fail(R"(schedule: must be linear, exponential, ones or zeros, not "{}")", client_word(name));
}

Continuation continuation_of(const PolicyRequest& request) {
  Continuation continuation;
  const auto take_steps = [&](const std::string& key, auto& steps) {
    if (const Array* array = array_under(request, key))
      steps = static_cast<int>(whole_number_of(*array, key, INT_MAX));
  };
  take_steps("inference_delay", continuation.inference_delay);
  take_steps("execution_horizon", continuation.execution_horizon);
  if (const std::string key = "max_guidance_weight"; const Array* array = array_under(request, key)) {
    if (count_of(array->shape, key) != 1)
      fail("{}: must be one number, but its shape is {}", key, shape_text(array->shape));
    continuation.max_guidance_weight = numbers_of(*array, key)[0];
  }
  if (const auto name = text_under(request, "schedule")) continuation.schedule = schedule_named(*name);
  if (const Array* array = array_under(request, "previous_actions"))
    continuation.previous_actions = rows_of(*array, "previous_actions");
  return continuation;
}

}  // namespace

Actions rows_of(const Array& array, const std::string& key) {
  // Far more than any chunk has. It bounds the memory that a message of bytes takes as rows.
  constexpr std::size_t kMostNumbers = 1 << 18;
  const std::span<const std::int64_t> shape = unbatched(array, 2);
  const bool is_empty_list = shape.size() == 1 && shape[0] == 0;
  if (!is_empty_list && (shape.size() != 2 || shape[1] == 0 || count_of(shape, key) > kMostNumbers))
    fail("{}: must have a row of numbers for each step, but its shape is {}", key, shape_text(array.shape));

  const std::vector<double> numbers = numbers_of(array, key);
  Actions rows;
  for (auto row = numbers.begin(); row != numbers.end(); row += shape[1])
    rows.emplace_back(row, row + shape[1]);
  return rows;
}

std::vector<float> noise_of(const Array& array, const std::string& key, int chunk_length, int noise_size) {
  if (noise_size == 0) fail("{}: this policy starts from no noise", key);
  const std::span<const std::int64_t> shape = unbatched(array, 2);
  if (shape.size() != 2 || shape[0] != chunk_length || shape[1] != noise_size) {
    fail("{}: the noise's shape must be [{}, {}], not {}", key, chunk_length, noise_size,
         shape_text(array.shape));
  }
  std::vector<float> noise;
  for (const double number : numbers_of(array, key)) {
    if (!(std::abs(number) <= FLT_MAX)) fail("{}: must be finite as float32, but holds {}", key, number);
    noise.push_back(static_cast<float>(number));
  }
  return noise;
}

std::vector<std::string> unread_keys(const PolicyRequest& request, const RequestKeys& keys) {
  static constexpr std::array kAlways = {"prompt",
                                         "task",
                                         "noise",
                                         "noise_seed",
                                         "previous_actions",
                                         "inference_delay",
                                         "execution_horizon",
                                         "max_guidance_weight",
                                         "schedule"};
  std::vector<std::string> unread;
  for (const auto& entry : request) {
    const std::string& key = entry.first;
    if (!key.empty() && key == keys.task_key) continue;
    if (std::ranges::count(kAlways, key) + std::ranges::count(keys.cameras, key, &Camera::key) +
            std::ranges::count(keys.state, key, &StatePart::key) +
            std::ranges::count(keys.ignored_cameras, key) ==
        0)
      unread.push_back(key);
  }
  return unread;
}

std::string unread_warning(const PolicyRequest& request, const RequestKeys& keys) {
  constexpr std::size_t kShown = 16;
  std::vector<std::string> unread = unread_keys(request, keys);
  if (unread.empty()) return "";
  unread.resize(std::min(unread.size(), kShown));
  for (std::string& key : unread) key = Json(client_word(key)).dump();
  return fmt::format("the policy ignores these keys: {}", fmt::join(unread, ", "));
}

std::string request_warning(const PolicyRequest& request, const RequestKeys& keys,
                            const InferOptions& options) {
  const std::string unread = unread_warning(request, keys), doubt = continuation_warning(options);
  return unread + (unread.empty() || doubt.empty() ? "" : "; ") + doubt;
}

ObservationView observation_of(const PolicyRequest& request, const RequestKeys& keys) {
  ObservationView observation;
  for (std::size_t camera = 0; const auto& [key, required] : keys.cameras) {
    if (const std::optional<Array> array = frame_under(request, keys, camera++)) {
      observation.images[key] = frame_of(*array, key);
    } else if (required) {
      refuse_absent_key(request, "camera", key, keys.camera_advice());
    }
  }
  if (observation.images.size() < keys.cameras.size()) refuse_stray_images(request, keys);
  observation.state = joined_state(request, keys);
  observation.prompt = task_in(request, keys);
  return observation;
}

InferOptions infer_options_of(const PolicyRequest& request, int chunk_length, int noise_size) {
  InferOptions options;
  const Array* noise = array_under(request, "noise");
  const Array* seed = array_under(request, "noise_seed");
  if (noise != nullptr && seed != nullptr) fail("noise cannot be given together with noise_seed");
  if (noise != nullptr) options.noise = noise_of(*noise, "noise", chunk_length, noise_size);
  if (seed != nullptr)
    options.seed = whole_number_of(*seed, "noise_seed", std::numeric_limits<std::uint64_t>::max());
  if (!request.contains("previous_actions")) return options;
  Continuation continuation = continuation_of(request);
  if (!continuation.previous_actions.empty()) options.continuation = std::move(continuation);
  return options;
}

}  // namespace ratoon
