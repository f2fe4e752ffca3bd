#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "policy/policy_outline.h"

namespace ratoon {

// Throws InputError for an option that is wrong, or that means nothing to a policy.
void check_policy_engine(const EngineOptions& options);

// A policy on its device: what is behind Policy, and what the front ends use.
class PolicyRunner {
 public:
  PolicyRunner(PolicyOutline outline, const EngineOptions& options);

  static PolicyRunner& of(Policy& policy);

  const PolicyOutline& outline() const { return outline_; }
  const EngineStatus& status() const { return status_; }  // as it was after loading
  GraphStats graph_stats() const;
  Device& device() const { return model_->device(); }

  // As Policy::infer. Preparing an observation does not wait for another thread's inference.
  Inference infer(const ObservationView& observation, const InferOptions& options,
                  PolicyTrace* trace = nullptr);
  // The model alone, for benchmarks and tests. Nothing is checked.
  std::vector<float> run_model(const PolicyInput& input, const FlowPath& path, PolicyTrace* trace = nullptr,
                               double* model_ms = nullptr);

 private:
  PolicyInput prepare(const ObservationView& observation);

  PolicyOutline outline_;
  std::unique_ptr<PolicyModel> model_;
  EngineStatus status_;
  mutable std::timed_mutex turn_;
  std::optional<cpu::ThreadPool> resizers_;
  std::timed_mutex resizing_;
};

}  // namespace ratoon
