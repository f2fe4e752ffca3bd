// Computes two chunks of a robot's actions, the second while the first is still being executed:
// act_example MODEL IMAGE [PRESET]

#include <iomanip>
#include <iostream>

#include "ratoon/policy.h"

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 4) {
    std::cerr << "usage: act_example MODEL IMAGE [PRESET]\n";
    return 2;
  }
  auto policy = ratoon::Policy::from_pretrained(argv[1], {.preset = argc == 4 ? argv[3] : ""});

  // A real robot has a frame from each camera, and its joints' readings.
  ratoon::Observation observation{.state = std::vector<double>(policy.state_size()),
                                  .prompt = "open the drawer"};
  for (const auto& camera : policy.cameras()) observation.images[camera.key] = ratoon::load_image(argv[2]);
  const ratoon::Actions first = policy.infer(observation, {.seed = 1}).actions;

  // Halfway through that chunk, ask for the next. Two more steps will pass before it is ready.
  const ratoon::Continuation rest{
      .previous_actions = {first.begin() + policy.chunk_length() / 2, first.end()}, .inference_delay = 2};
  const ratoon::Actions second = policy.infer(observation, {.seed = 2, .continuation = rest}).actions;

  std::cout << std::fixed << std::setprecision(4);
  for (const std::vector<double>& action : second) {
    for (const double& value : action) std::cout << value << (&value == &action.back() ? '\n' : ' ');
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
