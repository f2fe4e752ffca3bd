// An inference that a user recorded from another runtime, for `act --compare`.
#pragma once

#include <map>
#include <string>

#include "policy/npy.h"
#include "policy/policy_outline.h"

namespace ratoon {

struct RecordedInference {
  ObservationView observation;
  InferOptions options;
  Actions actions;

  // `arrays` are those of `file`, and must outlive this. Throws InputError unless they suit the policy.
  static RecordedInference of(const std::map<std::string, StoredArray>& arrays, const std::string& file,
                              const PolicyOutline& policy);
};

struct ActionErrors {
  double largest = 0;
  // The worst column's root mean square, over its spread. One norm would let joints in degrees hide a
  // gripper.
  double relative = 0;
  std::size_t column = 0;

  // Both have one shape.
  static ActionErrors between(const Actions& actions, const Actions& recorded,
                              const std::vector<double>& spreads);
};

}  // namespace ratoon
