// The two commands that read gold labels.
#include "cli/evaluate.h"

#include <algorithm>
#include <filesystem>
#include <memory>

#include "bulk/gold.h"
#include "cli/batch_run.h"
#include "cli/output.h"
#include "cli/progress_bar.h"
#include "core/files.h"
#include "evaluate/evaluation.h"

namespace ratoon {
namespace {

constexpr double kTargetError = 0.05;
constexpr double kHeldOut = 0.3;

struct GoldArguments {
  DecideSetup setup;
  BatchArguments batch;
  std::optional<double> target_error, held_out;
  std::string output, report;
};

struct GoldRun {
  LabelledRun labelled;
  Tally tally;
  Provenance provenance;
  std::string input_digest;
};

std::map<std::string, std::string> outputs_of(const GoldArguments& arguments) {
  std::map<std::string, std::string> outputs = {{"--output", arguments.output},
                                                {"--report", arguments.report}};
  std::erase_if(outputs, [](const auto& entry) { return entry.second.empty(); });
  const auto place = [](const std::string& file) {
    return weakly_canonical(std::filesystem::absolute(file));
  };
  if (outputs.size() == 2 && place(arguments.output) == place(arguments.report)) {
    fail("--output and --report must be different files, but both are {}", arguments.report);
  }
  return outputs;
}

GoldRun answer_labelled_rows(const GoldArguments& arguments) {
  if (arguments.batch.source.file.empty())
    fail("--batch is required: a table with a gold column for each question");
  const DecideSetup& setup = arguments.setup;
  BatchRun run(setup, arguments.batch, BatchRun::Gold::yes, outputs_of(arguments));
  const GoldReader gold(run.questions());
  LabelledRun labelled{setup.model, setup.workflow, run.source().table().name(), run.probability_status(),
                       run.questions()};

  std::int64_t unlabelled = 0;
  const auto admit = [&](BulkRow& row) {
    try {
      if (!row.error.empty() || std::ranges::any_of(gold.read(row.cells), &std::optional<int>::has_value))
        return true;
      ++unlabelled;
      return false;
    } catch (const InputError& error) {
      row.reject(error.what());
      return true;
    }
  };
  const Tally tally = run.run({}, {admit, nullptr, [&](std::span<const BulkRow> rows) {
                                     for (const BulkRow& row : rows) gold.observe(row, labelled);
                                   }});
  if (unlabelled > 0) note(fmt::format("left out {} with no gold label\n", count_of_rows(unlabelled)));
  if (labelled.rows.empty()) {
    fail("{}: no good row has a gold label in a column named after a question, such as {}", labelled.file,
         excerpt(labelled.questions[0].name()));
  }
  return {std::move(labelled), tally, run.provenance(), run.input_digest()};
}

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
  if (calibration != nullptr && !run.input_digest.empty() && run.input_digest == calibration->rows_digest) {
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
  const Calibration calibration{run.provenance, Workflow(run.labelled.questions),
                                std::move(fitted.corrections), target, run.input_digest};
  deliver_evaluation(fitted.held_out, calibration.to_json(), arguments, run.tally);
}

std::vector<FlagGroup> gold_flags(GoldArguments& arguments, std::vector<Flag> own) {
  DecideSetup& setup = arguments.setup;
  own.insert(own.begin(), workflow_flag(setup));
  own.push_back(range_flag("--target-error", arguments.target_error, 0.0, 1.0,
                           "The share of automated answers that may be wrong [0.05]"));
  own.push_back(name_flag("--report", "FILE", arguments.report, "Also write an HTML report here"));
  return {{"Questions and results", std::move(own)},
          batch_flags(arguments.batch),
          checkpoint_flags(setup.model, setup.checkpoint),
          prompt_flags(setup.options),
          batch_engine_flags(setup.engine)};
}

}  // namespace

Command eval_command() {
  const auto arguments = std::make_shared<GoldArguments>();
  return {
      .name = "eval",
      .summary = "Measure a workflow's answers against gold labels",
      .example =
          "ratoon eval --workflow examples/refund.json --batch examples/tickets.csv --report report.html",
      .groups = gold_flags(*arguments,
                           {calibration_flag(arguments->setup.options),
                            name_flag("--output", "FILE", arguments->output, "Also write the metrics here")}),
      .dependent = {{"--debias", "--max-rotations"}},
      .run = [arguments] { run_eval(*arguments); },
  };
}

Command calibrate_command() {
  const auto arguments = std::make_shared<GoldArguments>();
  arguments->output = "calibration.json";
  return {
      .name = "calibrate",
      .summary = "Fit a workflow's probabilities to gold labels",
      .example = "ratoon calibrate --workflow examples/refund.json --batch examples/tickets.csv",
      .groups = gold_flags(*arguments, {name_flag("--output", "FILE", arguments->output, "For --calibration"),
                                        range_flag("--held-out", arguments->held_out, 0.05, 0.95,
                                                   "The share of rows that are kept for the report [0.3]")}),
      .dependent = {{"--debias", "--max-rotations"}},
      .run = [arguments] { run_calibrate(*arguments); },
  };
}

}  // namespace ratoon
