#include "cli/decide_setup.h"

#include <filesystem>

#include "cli/output.h"
#include "core/error.h"
#include "core/files.h"
#include "core/json.h"
#include "decide/calibration.h"

namespace ratoon {

std::string DecideSetup::workflow_file() const {
  if (!workflow.empty()) return workflow;
  const std::string usual = "workflow.json";
  return options.calibration && !std::filesystem::exists(usual) ? options.calibration->source() : usual;
}

Workflow DecideSetup::read_workflow() const {
  const std::string file = workflow_file();
  if (options.calibration && file == options.calibration->source()) return options.calibration->workflow;
  if (workflow.empty() && !std::filesystem::exists(file))
    fail("{}: no such file; name the file of questions with --workflow", file);
  const std::string text = read_text(file);
  Workflow questions = Workflow::parse(text, file);
  if (!options.calibration && parse_json(text, file).value("format", Json()) == kCalibrationFormat)
    note(fmt::format("warning: {} gives only its questions; name it as --calibration to apply it\n", file));
  return questions;
}

std::vector<std::string> DecideSetup::files() const {
  return {workflow_file(), checkpoint.chat_template,
          options.calibration ? options.calibration->source() : ""};
}

Flag workflow_flag(DecideSetup& setup) {
  return name_flag("--workflow", "FILE", setup.workflow,
                   "The questions [workflow.json, or else the calibration's]");
}

}  // namespace ratoon
