#pragma once

#include <functional>
#include <map>
#include <string>

#include "models/model.h"
#include "models/policy_input.h"

namespace ratoon {

// A policy that reads an observation once, and then turns noise into a chunk in a fixed number of steps. So
// one graph holds a whole inference.
class FlowModel {
 public:
  virtual ~FlowModel() = default;

  virtual AttentionSpec attention_spec() const = 0;
  // Over all the steps of an inference.
  virtual int layers_run() const = 0;
  // Gives a blank inference for each key of `prepare`, with the rows of its prefix.
  using OnShape = std::function<void(const PolicyInput&, const FlowPath&, int rows)>;
  virtual void for_each_shape(const Device& device, const OnShape& visit) const = 0;

  // Sends an inference's inputs to the device. Returns a key for the launches of `infer`.
  virtual int prepare(Runtime& run, const PolicyInput& input, const FlowPath& path) = 0;
  virtual void infer(Runtime& run) const = 0;

  virtual Tensor chunk() const = 0;
  // What the last inference left on its way, by name, for comparing with a reference.
  virtual std::map<std::string, std::vector<Tensor>> stages(Runtime& run) const = 0;
};

}  // namespace ratoon
