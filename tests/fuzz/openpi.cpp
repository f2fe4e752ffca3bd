// The input is a message from one of openpi's clients or GR00T's, which is read as far as an observation.

#include <cmath>

#include "fuzz/fuzz.h"
#include "server/groot/call.h"
#include "server/openpi/message.h"

namespace ratoon::fuzz {
namespace {

void read_openpi_request(const PolicyRequest& request) {
  const RequestKeys keys{.cameras = {{"images/top"}, {"images/wrist", false}},
                         .state = {{"state", 2}, {"gripper", 1}}};
  may_refuse([&] {
    const ObservationView observation = observation_of(request, keys);
    const Image image = observation.images.at("images/top").copy();
    check(image.pixels.size() == std::size_t{3} * image.height * image.width, "an image has its pixels");
    check(observation.state.size() == 3, "a state has its length");
    for (const double number : observation.state) check(std::isfinite(number), "a state is finite");
  });
  may_refuse([&] {
    const std::size_t size = infer_options_of(request, 2, 2).noise.size();
    check(size == 0 || size == 4, "noise has its shape");
  });
}

void read_groot_call(const groot::Call& call) {
  const RequestKeys keys{.cameras = {{"video/top@-1"}, {"video/top"}},
                         .state = {{"state/arm", 2}},
                         .frames = 2,
                         .task_key = "language/task"};
  groot::Batch batch;
  call.read_batch(keys, batch);
  for (const PolicyRequest& request : batch.requests) {
    const ObservationView observation = observation_of(request, keys);
    for (const auto& [name, image] : observation.images)
      check(image.bytes.size() == std::size_t{3} * image.height * image.width, "a frame has its pixels");
    infer_options_of(request, 2, 2);
  }
}

}  // namespace

extern "C" int fuzz_openpi(const char* data, std::size_t size) {
  may_refuse([&] { read_openpi_request(openpi::Message({data, size}).request()); });
  may_refuse([&] { read_groot_call(groot::Call({data, size})); });
  return 0;
}

}  // namespace ratoon::fuzz
