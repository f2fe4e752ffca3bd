// An end effector's pose in nine numbers: a position, and the first two rows of a rotation matrix.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace ratoon::pose {

using Vector = std::array<double, 3>;

inline double dot(const Vector& a, const Vector& b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

inline Vector cross(const Vector& a, const Vector& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

inline Vector unit(const Vector& v) {
  const double length = std::sqrt(dot(v, v));
  return {v[0] / length, v[1] / length, v[2] / length};
}

// By rows, made orthonormal. They mean nothing unless the pose has_rotation.
inline std::array<Vector, 3> rotation_of(std::span<const double> pose) {
  const Vector a = unit({pose[3], pose[4], pose[5]});
  const double along = dot(a, {pose[6], pose[7], pose[8]});
  const Vector b = unit({pose[6] - along * a[0], pose[7] - along * a[1], pose[8] - along * a[2]});
  return {a, b, cross(a, b)};
}

// Rows that a sensor or a policy gave are not quite of unit length, but angles in degrees are far from it.
inline bool has_rotation(std::span<const double> pose) {
  constexpr double kLeastArea = 1e-3;  // of what the rows span; parallel ones leave rounding noise
  const Vector a{pose[3], pose[4], pose[5]}, b{pose[6], pose[7], pose[8]};
  const Vector normal = cross(a, b);
  return std::ranges::all_of(pose.subspan(3, 6), [](double x) { return std::abs(x) <= 2; }) &&
         std::sqrt(dot(normal, normal)) >= kLeastArea;
}

// Takes `pose` from the frame of `base` to the frame that `base` is in.
inline void compose(std::span<const double> base, std::span<double> pose) {
  const std::array<Vector, 3> outer = rotation_of(base), inner = rotation_of(pose);
  const Vector position{pose[0], pose[1], pose[2]};
  for (int i = 0; i < 3; ++i) {
    const Vector column{inner[0][i], inner[1][i], inner[2][i]};
    pose[i] = base[i] + dot(outer[i], position);
    pose[3 + i] = dot(outer[0], column);
    pose[6 + i] = dot(outer[1], column);
  }
}

}  // namespace ratoon::pose
