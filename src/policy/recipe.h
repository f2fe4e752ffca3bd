// What a policy was trained to expect around its model. LeRobot's folders record it, and presets stand for it
// in openpi's.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/paligemma.h"
#include "policy/processor.h"

namespace ratoon {

// One column's normalisation: (x - origin) / divisor + shift. The way back multiplies by `factor`, since
// LeRobot guards only the division against zero.
struct ColumnScale {
  double origin = 0, divisor = 1, shift = 0, factor = 1;

  bool operator==(const ColumnScale&) const = default;

  // From a mean and a standard deviation, or from the ends of a range that becomes -1 to 1.
  static ColumnScale of_moments(double mean, double deviation, double guard) {
    return {mean, deviation + guard, 0, deviation};
  }
  static ColumnScale of_range(double low, double range) { return {low, range / 2, -1, range / 2}; }
};

enum class Trainer { openpi, lerobot };

// What only Pi0-FAST has.
struct FastRecipe {
  ReplyShape reply;
  int skipped_tokens = 128;  // at the vocabulary's end, which are special
  std::string codec_name;    // as training knew it, for messages
};

struct Recipe {
  Trainer trainer = Trainer::openpi;
  std::string source;  // the file or the preset, for messages
  PiConfig config;     // but for the sizes, which the weights have
  RequestKeys keys;
  std::vector<bool> is_black;  // for each view, if some have no camera
  std::vector<ColumnScale> state, action;
  std::vector<int> deltas;  // the action's columns that count from the state's
  bool state_in_prompt = false;
  bool aloha = false;  // the robot's joints and grippers differ from those of the data
  bool lerobot_0_4 = false;
  std::vector<double> reset_pose;  // which is only passed on to clients
  std::vector<std::string> warnings;
  std::optional<FastRecipe> fast;
};

inline constexpr int kMostViews = 16, kMostPromptTokens = 2048, kLongestChunk = 1024;

}  // namespace ratoon
