#include "cli/decide_setup.h"

#include <filesystem>

#include "core/error.h"
#include "decide/calibration.h"

namespace ratoon {

Workflow DecideSetup::read_workflow() const {
  if (workflow == DecideSetup().workflow && !std::filesystem::exists(workflow)) {
    fail("{}: no such file; name the file of questions with --workflow", workflow);
  }
  return Workflow::load(workflow);
}

std::vector<std::string> DecideSetup::files() const {
  return {workflow, checkpoint.chat_template, options.calibration ? options.calibration->source() : ""};
}

Flag workflow_flag(DecideSetup& setup) {
  return name_flag("--workflow", "FILE", setup.workflow, "The questions");
}

}  // namespace ratoon
