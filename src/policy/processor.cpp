#include "policy/processor.h"

#include <algorithm>

#include "core/error.h"
#include "core/files.h"
#include "text/blank.h"

namespace ratoon {

ObservationView ObservationView::of(const Observation& observation) {
  ObservationView view{{}, observation.state, observation.prompt};
  for (const auto& [name, image] : observation.images) view.images[name] = CameraFrame::of(image);
  return view;
}

bool names_camera(std::string_view name, std::string_view key) {
  return name == key || name == key.substr(key.find_last_of("/.") + 1);
}

void check_task(std::string_view task, std::size_t most_tokens) {
  constexpr std::size_t kLongestToken = 64;
  if (task.size() > kLongestToken * most_tokens)
    fail("prompt: has {} bytes, far more than the policy's {} tokens can hold", task.size(), most_tokens);
  require_utf8(task, "prompt");
  if (is_blank(task))
    fail("prompt: must name the task, unless it is absent and the policy has a default_prompt");
}

int RequestKeys::state_size() const {
  int size = 0;
  for (const StatePart& part : state) size += part.size;
  return size;
}

std::string RequestKeys::camera_list() const {
  std::string list;
  for (const Camera& camera : cameras) list += (list.empty() ? "" : ", ") + camera.key;
  return list;
}

std::size_t RequestKeys::camera_named(const std::string& name) const {
  const auto exact = std::ranges::find(cameras, name, &Camera::key);
  if (exact != cameras.end()) return exact - cameras.begin();
  const auto fits = [&](const Camera& camera) { return names_camera(name, camera.key); };
  const auto count = std::ranges::count_if(cameras, fits);
  if (count != 1)
    fail("{}: names {} of the policy's cameras, {}", name, count == 0 ? "none" : "several", camera_list());
  return std::ranges::find_if(cameras, fits) - cameras.begin();
}

std::vector<const CameraFrame*> RequestKeys::views_of(
    const std::map<std::string, CameraFrame>& images) const {
  std::vector<const CameraFrame*> views(cameras.size());
  for (const auto& [name, image] : images) {
    if (std::ranges::any_of(ignored_cameras, [&](const auto& key) { return names_camera(name, key); }))
      continue;
    const std::size_t camera = camera_named(name);
    if (views[camera] != nullptr) fail("{}: this camera is given twice", cameras[camera].key);
    views[camera] = &image;
  }
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (views[i] == nullptr && cameras[i].required)
      fail("{}: this camera is missing{}", cameras[i].key, camera_advice());
  }
  if (std::ranges::none_of(views, std::identity()))
    fail("images: there must be at least one, of the cameras {}", camera_list());
  return views;
}

std::string_view RequestKeys::camera_advice() const {
  if (!advice.empty()) return advice;
  return "; if the policy was trained without it, declare it an optional camera";
}

}  // namespace ratoon
