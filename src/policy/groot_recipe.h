// What one embodiment of a GR00T checkpoint was trained to expect around its model.
#pragma once

#include "checkpoint/config.h"
#include "policy/groot_frames.h"
#include "policy/policy_folder.h"
#include "policy/processor.h"

namespace ratoon {

// Some columns of the state or of an action, such as an arm's joints.
struct JointGroup {
  enum class Scale { range, moments, sine_and_cosine };
  // How an action counts from the state.
  enum class Base { none, offset, pose };

  std::string name;
  int size = 0;
  Scale scale = Scale::range;
  // A range's ends, or means and standard deviations. They have one row, or one for each step of a chunk.
  std::vector<std::vector<double>> first, second;
  Base base = Base::none;
  int base_column = 0;  // of the state
};

struct GrootRecipe {
  // Throws InputError, with the known ones, for an embodiment that is empty or unknown.
  static GrootRecipe read(const PolicyFolder& folder, const std::string& embodiment);

  std::string source;  // for messages
  int slot = 0;
  RequestKeys keys;
  std::vector<JointGroup> state, action;
  int chunk_length = 0;
  FrameRules frames;
  bool clips_state = true, hides_state = false, simplifies_task = true;
  std::string modalities;  // as JSON
};

}  // namespace ratoon
