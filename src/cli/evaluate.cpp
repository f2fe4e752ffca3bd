// The two commands that read gold labels.
#include "cli/evaluate.h"

#include <algorithm>
#include <memory>

#include "cli/gold_run.h"
#include "cli/output.h"
#include "core/files.h"
#include "evaluate/evaluation.h"

namespace ratoon {
namespace {

constexpr double kTargetError = 0.05;
constexpr double kHeldOut = 0.3;

// Standard output comes first, so that a full disk does not cost the result.
void deliver_evaluation(const Evaluation& evaluation, std::string_view for_output,
                        const GoldArguments& arguments, const Tally& tally) {
  const std::string json = evaluation.json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
  print(json);
  note(evaluation.text);
  if (!arguments.output.empty()) write_file(arguments.output, for_output.empty() ? json : for_output);
  if (!arguments.report.empty()) write_file(arguments.report, evaluation.html);
  fail_if_any_bad(tally, "they were left out");
}

void run_eval(const GoldArguments& arguments) {
  const GoldRun run = answer_labelled_rows(arguments);
  const Calibration* calibration = arguments.setup.options.calibration.get();
  if (calibration != nullptr && !run.input_digest.empty() && run.input_digest == calibration->input_digest) {
    report("warning: the calibration was fitted to this file, so these figures flatter it");
  }
  const double target =
      arguments.target_error.value_or(calibration ? calibration->target_error : kTargetError);
  deliver_evaluation(evaluate(run.labelled, target, calibration), "", arguments, run.tally);
}

void run_calibrate(const GoldArguments& arguments) {
  const GoldRun run = answer_labelled_rows(arguments);
  const double target = arguments.target_error.value_or(kTargetError);
  Fitted fitted = calibrate(run.labelled, target, arguments.held_out.value_or(kHeldOut));
  const Calibration calibration{run.provenance,
                                Workflow(run.labelled.questions),
                                std::move(fitted.corrections),
                                target,
                                run.input_digest,
                                run.columns};
  deliver_evaluation(fitted.held_out, calibration.to_json(), arguments, run.tally);
}

// Adds the flags that both commands have.
Command gold_command(Command command, GoldArguments& arguments, const std::vector<Flag>& own) {
  DecideSetup& setup = arguments.setup;
  FlagGroup results{"Questions and results",
                    {workflow_flag(setup),
                     name_flag("--answers", "FILE", arguments.answers,
                               "Use what `decide --batch --output` wrote, and no model"),
                     range_flag("--target-error", arguments.target_error, 0.0, 1.0,
                                "The share of automated answers that may be wrong [0.05]"),
                     name_flag("--report", "FILE", arguments.report, "Also write an HTML report here")}};
  results.flags.insert(results.flags.end(), own.begin(), own.end());
  command.groups = {results, batch_flags(arguments.batch), checkpoint_flags(setup.model, setup.checkpoint),
                    prompt_flags(setup.options), batch_engine_flags(setup.engine)};
  // The saved run settles all else.
  const std::vector<std::string> for_labels = {"--batch", "--input-format", "--delimiter",
                                               "--input-encoding"};
  for (const FlagGroup& group : std::span(command.groups).subspan(1)) {
    for (const Flag& flag : group.flags) {
      if (std::ranges::count(for_labels, flag.name) == 0)
        command.exclusive.push_back({"--answers", flag.name});
    }
  }
  command.dependent = {for_labels, {"--debias", "--max-rotations"}};
  return command;
}

}  // namespace

Command eval_command() {
  const auto arguments = std::make_shared<GoldArguments>();
  return gold_command(
      {.name = "eval",
       .summary = "Measure a workflow's answers against gold labels",
       .example =
           "ratoon eval --workflow examples/refund.json --batch examples/labelled.csv --report report.html",
       .run = [arguments] { run_eval(*arguments); }},
      *arguments,
      {calibration_flag(arguments->setup.options),
       name_flag("--output", "FILE", arguments->output, "Also write the metrics here")});
}

Command calibrate_command() {
  const auto arguments = std::make_shared<GoldArguments>();
  arguments->output = "calibration.json";
  arguments->fits = true;
  return gold_command(
      {.name = "calibrate",
       .summary = "Fit a workflow's probabilities to gold labels",
       .example = "ratoon calibrate --workflow examples/refund.json --batch examples/labelled.csv",
       .run = [arguments] { run_calibrate(*arguments); }},
      *arguments,
      {name_flag("--output", "FILE", arguments->output, "For --calibration"),
       range_flag("--held-out", arguments->held_out, 0.05, 0.95,
                  "The share of rows that are kept for the report [0.3]")});
}

}  // namespace ratoon
