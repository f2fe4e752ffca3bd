// The flags that `act` and `serve` share. As in flags.h, their targets must outlive the parse.
#pragma once

#include <string>

#include "cli/command.h"
#include "ratoon/policy.h"

namespace ratoon {

FlagGroup policy_flags(PolicyOptions& options);

// Those of checkpoint_flags and engine_flags that mean something to a policy.
FlagGroup policy_checkpoint_flags(std::string& model, CheckpointOptions& options);
FlagGroup policy_engine_flags(EngineOptions& options);

// After a language model has failed to be read: throws an InputError that names the right commands, if it is
// a policy. It never uses the network.
void refuse_if_policy(const std::string& model, const CheckpointOptions& options);

struct PolicyOutline;
void note_warnings(const PolicyOutline& outline);

// Outline::read, or that refusal.
template <class Outline>
Outline read_language_model(const std::string& model, const CheckpointOptions& options) try {
  return Outline::read(model, options);
} catch (const InputError&) {
  refuse_if_policy(model, options);
  throw;
}

}  // namespace ratoon
