#pragma once

#include <optional>

#include "ratoon/decide.h"

namespace ratoon {

class ChatOutline;

// How a server answers /v1/systemone.
struct DecisionSetup {
  std::optional<Workflow> workflow;  // for requests that bring no questions
  DecideOptions options;

  // Without a workflow, a calibration's own is taken. Throws InputError for all that is wrong whatever the
  // model.
  static DecisionSetup of(std::optional<Workflow> workflow, DecideOptions options,
                          const EngineOptions& engine);

  // Throws InputError if this model cannot be asked the workflow, or is not the calibration's. Only the
  // second needs the weights to be fetched.
  void check_model(const ChatOutline& outline, const EngineOptions& engine) const;
};

}  // namespace ratoon
