// What Pi, Pi0-FAST and GR00T each provide, between a processor's input and its chunk.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "engine/status.h"
#include "policy/processor.h"

namespace ratoon {

class Device;
class Weights;

// Each stage of one inference, for comparing with a reference.
struct PolicyTrace {
  PolicyInput input;
  std::map<std::string, std::vector<float>> stages;
};

// A policy's model on its device. It serves one thread at a time.
class PolicyModel {
 public:
  virtual ~PolicyModel() = default;

  virtual Device& device() = 0;
  virtual EngineStatus status() const = 0;
  // The chunk, as Processor::to_robot reads it.
  virtual std::vector<float> infer(const PolicyInput& input, const FlowPath& path, PolicyTrace* trace) = 0;
};

struct PolicyShape {
  int chunk_length = 0;
  int noise_size = 0;
  int image_side = 0;    // of the square that frames are resized to, if there is one
  int dropped_rows = 0;  // that the model draws after the chunk's

  int noise_length() const { return chunk_length + dropped_rows; }
};

// A policy's model without its weights.
class PolicyFamily {
 public:
  virtual ~PolicyFamily() = default;

  virtual PolicyShape shape() const = 0;
  // Throws InputError for options that break a rule, or that mean nothing to this family.
  virtual FlowPath path(const InferOptions& options, const Processor& processor,
                        const ObservationView& observation) const = 0;
  // Throws DeviceError, with the figures, if the model does not fit.
  virtual std::unique_ptr<PolicyModel> load(const Weights& weights, const EngineOptions& options) const = 0;
};

}  // namespace ratoon
