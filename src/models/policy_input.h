#pragma once

#include <vector>

#include "core/unfilled.h"
#include "ratoon/token.h"

namespace ratoon {

// A view's size in tokens, and how many tokens of text come before it.
struct ViewPlace {
  int height = 0, width = 0, after = 0;

  int tokens() const { return height * width; }
  bool operator==(const ViewPlace&) const = default;
};

// An observation as a policy's model reads it. Absent cameras and padding are left out, which changes
// nothing.
struct PolicyInput {
  int views = 0;
  Unfilled<float> pixels;  // of each view, resized and scaled
  std::vector<Token> tokens;
  std::vector<float> state;       // normalised, and padded to the model's width
  std::vector<ViewPlace> places;  // for a model whose views have no fixed size or place
};

// Where a chunk's path starts, and how it is guided. The first two have a row for each action.
struct FlowPath {
  std::vector<float> noise, target;
  std::vector<float> pulls;  // for each step, then each action
};

}  // namespace ratoon
