#pragma once

#include <memory>

#include "engine/status.h"
#include "policy/policy_outline.h"

namespace ratoon {

class Device;
struct FlowPath;

// Throws InputError for an option that is wrong, or that means nothing to a policy.
void check_policy_engine(const EngineOptions& options);

// Each step of one inference, for comparing with a reference.
struct PolicyTrace {
  PiInput input;
  std::vector<std::vector<float>> keys, values;  // of the prefix, by layer
  std::vector<std::vector<float>> velocities;    // by step, before any guidance
  std::vector<float> chunk;                      // as the model leaves it
};

// A policy on its device: what is behind Policy, and what the front ends use.
class PolicyRunner {
 public:
  PolicyRunner(PolicyOutline outline, const EngineOptions& options);
  ~PolicyRunner();

  static PolicyRunner& of(Policy& policy);

  const PolicyOutline& outline() const;
  const EngineStatus& status() const;  // as it was after loading
  GraphStats graph_stats() const;
  Device& device() const;

  // As Policy::infer. Preparing an observation does not wait for another thread's turn.
  Inference infer(const Observation& observation, const InferOptions& options, PolicyTrace* trace = nullptr);
  // The model alone, for benchmarks and tests. Nothing is checked.
  std::vector<float> run_model(const PiInput& input, const FlowPath& path);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace ratoon
