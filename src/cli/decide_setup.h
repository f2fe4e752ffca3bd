#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/flags.h"
#include "decide/query.h"

namespace ratoon {

// What `decide`, `eval` and `calibrate` all take.
struct DecideSetup {
  std::string workflow = "workflow.json";
  std::optional<std::string> prompt;
  std::optional<bool> warmup;
  std::string model = kDefaultModel;
  CheckpointOptions checkpoint;
  EngineOptions engine;
  DecideOptions options;

  Workflow read_workflow() const;
  // The files that these name. Some may be empty.
  std::vector<std::string> files() const;
};

Flag workflow_flag(DecideSetup& setup);

}  // namespace ratoon
