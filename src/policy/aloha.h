// Between an ALOHA robot's units and those in which openpi's models learned it: two arms, each of six joints
// and a gripper.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

namespace ratoon::aloha {

inline constexpr int kColumns = 14;

// A gripper's command, from 0 to 1, is an angle of this range in the data.
inline constexpr double kClosedAngle = -1.1689, kAngleRange = 2.1123;

// Shoulders and elbows turn the other way.
inline void convert(std::span<double> row, double (*gripper)(double)) {
  for (const int joint : {1, 2, 8, 9}) row[joint] = -row[joint];
  for (const int column : {6, 13}) row[column] = gripper(row[column]);
}

// The robot reports how far its fingers are apart. A horn and a link lead from there to the motor's angle.
inline void state_to_model(std::span<double> state) {
  convert(state, [](double opening) {
    constexpr double kHorn = 0.022, kLink = 0.036;
    const double slide = 0.01844 + 0.03956 * opening;
    const double sine = (kHorn * kHorn + slide * slide - kLink * kLink) / (2 * kHorn * slide);
    return (std::asin(std::clamp(sine, -1.0, 1.0)) - 0.5476) / 1.082;
  });
}

inline void action_to_robot(std::span<double> action) {
  convert(action, [](double angle) { return (angle - kClosedAngle) / kAngleRange; });
}

inline void action_to_model(std::span<double> action) {
  convert(action, [](double command) { return command * kAngleRange + kClosedAngle; });
}

}  // namespace ratoon::aloha
