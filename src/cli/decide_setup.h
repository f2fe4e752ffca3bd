#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/flags.h"
#include "decide/query.h"

namespace ratoon {

// What `decide`, `eval` and `calibrate` all take.
struct DecideSetup {
  std::string workflow;  // empty if the flag was not given
  std::optional<std::string> prompt;
  std::optional<bool> warmup;
  std::string model = kDefaultModel;
  CheckpointOptions checkpoint;
  EngineOptions engine;
  DecideOptions options;

  // The file that the questions come from: --workflow, or else workflow.json, or else the calibration.
  std::string workflow_file() const;
  Workflow read_workflow() const;
  // The files that these name. Some may be empty.
  std::vector<std::string> files() const;
};

Flag workflow_flag(DecideSetup& setup);

}  // namespace ratoon
