#include "cli/act_recording.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "policy/request_array.h"

namespace ratoon {
namespace {

Actions recorded_actions(const Array& array, int chunk_length, int action_size) {
  Actions actions = rows_of(array, "actions");
  if (std::ssize(actions) != chunk_length || std::ssize(actions[0]) != action_size) {
    fail("actions: must be a whole chunk in the robot's units, of shape [{}, {}], not {}", chunk_length,
         action_size, shape_text(array.shape));
  }
  for (const std::vector<double>& row : actions) {
    const auto bad = std::ranges::find_if(row, [](double value) { return !std::isfinite(value); });
    if (bad != row.end()) fail("actions: must be finite, but holds {}", *bad);
  }
  return actions;
}

}  // namespace

RecordedInference RecordedInference::of(const std::map<std::string, StoredArray>& arrays,
                                        const std::string& file, const PolicyOutline& policy) try {
  const PolicyShape shape = policy.family->shape();
  if (!arrays.contains("actions")) fail("actions is missing; a recording needs the actions to compare with");
  if (!arrays.contains("noise") && shape.noise_size > 0)
    fail("noise is missing; a recording needs both noise and actions");
  PolicyRequest request;
  for (const auto& [key, array] : arrays) request[key] = array.view();
  return {observation_of(request, policy.processor->keys()),
          infer_options_of(request, shape.chunk_length, shape.noise_size),
          recorded_actions(arrays.at("actions").view(), shape.chunk_length, policy.processor->action_size())};
} catch (const InputError& error) {
  fail("{}: {}", file, error.what());
}

ActionErrors ActionErrors::between(const Actions& actions, const Actions& recorded,
                                   const std::vector<double>& spreads) {
  ActionErrors errors;
  for (std::size_t column = 0; column < spreads.size(); ++column) {
    double difference = 0, size = 0;
    for (std::size_t step = 0; step < recorded.size(); ++step) {
      const double error = std::abs(actions[step][column] - recorded[step][column]);
      errors.largest = std::max(errors.largest, error);
      difference = std::hypot(difference, error);
      // A column that never moved has no spread, but a recording of it is still rounded.
      size = std::hypot(size, std::max({spreads[column], 1e-4 * std::abs(recorded[step][column]), 1e-6}));
    }
    if (difference / size > errors.relative) errors = {errors.largest, difference / size, column};
  }
  return errors;
}

}  // namespace ratoon
