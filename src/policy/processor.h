// From a robot's observation to the model's input, and from the model's chunk to the robot's actions.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/cpu/thread_pool.h"
#include "image/camera_frame.h"
#include "models/policy_input.h"
#include "ratoon/policy.h"

namespace ratoon {

// An Observation whose pixels lie elsewhere.
struct ObservationView {
  std::map<std::string, CameraFrame> images;
  std::vector<double> state;
  std::string prompt;

  static ObservationView of(const Observation& observation);
};

// The keys of a robot's requests. A nested map's are joined with "/", as in "images/cam_high".
struct RequestKeys {
  std::vector<Camera> cameras;   // in the model's order
  std::vector<StatePart> state;  // which are joined in this order
  std::vector<std::string> ignored_cameras;
  // Of each camera, oldest first. A request may stack them all under the key of the newest.
  int frames = 1;
  std::string task_key;  // besides "prompt" and "task"
  std::string advice;    // to follow an error for a key that is missing

  int state_size() const;
  std::string camera_list() const;
  // Its place among the cameras. Throws InputError unless exactly one has this name.
  std::size_t camera_named(const std::string& name) const;
  // For each camera, its image or null. Throws InputError for one that is unknown, or required and missing.
  std::vector<const CameraFrame*> views_of(const std::map<std::string, CameraFrame>& images) const;
  std::string_view camera_advice() const;
};

// Whether `name` is the key, or its part after the last "/" or ".".
bool names_camera(std::string_view name, std::string_view key);

// Before a task is tokenised: throws InputError for one that is blank, is not UTF-8, or cannot fit.
void check_task(std::string_view task, std::size_t most_tokens);

// It is immutable, so threads may share one.
class Processor {
 public:
  virtual ~Processor() = default;

  virtual const RequestKeys& keys() const = 0;
  virtual int action_size() const = 0;
  // How far each column of an action ranged in training: a standard deviation, or half a range.
  virtual std::vector<double> action_spreads() const = 0;

  // Throws InputError for a missing or unknown camera, a state of another length or not finite, and a prompt
  // that is absent or too long. `threads` resize the frames.
  virtual PolicyInput prepare(const ObservationView& observation, cpu::ThreadPool& threads) const = 0;
  // `chunk` has rows of the model's action_width.
  virtual Actions to_robot(std::span<const float> chunk, const ObservationView& observation) const = 0;
  // The inverse, with zeros for padding. Deltas are taken from this observation's state. Throws InputError
  // for a row of another length or not finite.
  virtual std::vector<float> to_model(const Actions& actions, const ObservationView& observation) const = 0;
};

}  // namespace ratoon
