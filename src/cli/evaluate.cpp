// The two commands that read gold labels.
#include "cli/evaluate.h"

#include <filesystem>
#include <memory>

#include "bulk/gold.h"
#include "bulk/saved_answers.h"
#include "cli/batch_run.h"
#include "cli/output.h"
#include "cli/output_guard.h"
#include "cli/progress_bar.h"
#include "core/files.h"
#include "decide/answers.h"
#include "evaluate/evaluation.h"

namespace ratoon {
namespace {

constexpr double kTargetError = 0.05;
constexpr double kHeldOut = 0.3;

struct GoldArguments {
  DecideSetup setup;
  BatchArguments batch;
  std::optional<double> target_error, held_out;
  std::string answers, output, report;
  bool fits = false;
};

struct GoldRun {
  LabelledRun labelled;
  Tally tally;
  Provenance provenance;
  std::string input_digest;
  std::vector<std::string> columns;
  std::int64_t unlabelled = 0;
};

Outputs outputs_of(const GoldArguments& arguments) {
  Outputs outputs = {{"--output", arguments.output}, {"--report", arguments.report}};
  std::erase_if(outputs, [](const auto& entry) { return entry.second.empty(); });
  const auto place = [](const std::string& file) {
    return weakly_canonical(std::filesystem::absolute(file));
  };
  if (outputs.size() == 2 && place(arguments.output) == place(arguments.report)) {
    fail("--output and --report must be different files, but both are {}", arguments.report);
  }
  return outputs;
}

// The table behind --answers is no input here, yet its labels are what costs most to lose.
void protect_other_files(const GoldArguments& arguments) {
  check_replaces_own_kind("--report", arguments.report, "a report", "<title>Ratoon ");
  if (arguments.fits) {
    check_replaces_own_kind("--output", arguments.output, "a calibration", R"("ratoon-calibration")");
  } else {
    check_replaces_own_kind("--output", arguments.output, "a file of metrics", R"("workflow": ")");
  }
}

GoldRun ask_the_model(const GoldArguments& arguments) {
  const DecideSetup& setup = arguments.setup;
  BatchRun batch(setup, arguments.batch, BatchRun::Gold::yes, outputs_of(arguments));
  protect_other_files(arguments);
  const GoldReader gold(batch.questions());
  GoldRun run{.labelled = {setup.model, setup.workflow, batch.source().table().name(),
                           batch.probability_status(), batch.questions()},
              .provenance = batch.provenance(),
              .input_digest = batch.input_digest(),
              .columns = batch.source().context_columns()};
  const auto admit = [&](BulkRow& row) {
    const bool admitted = gold.admit(row);
    run.unlabelled += static_cast<int>(!admitted);
    return admitted;
  };
  const auto observe = [&](std::span<const BulkRow> rows) {
    for (const BulkRow& row : rows) gold.observe(row, run.labelled);
  };
  run.tally = batch.run({}, {admit, nullptr, observe});
  return run;
}

GoldRun read_saved_answers(const GoldArguments& arguments) {
  const std::string& file = arguments.answers;
  const DecideSetup& setup = arguments.setup;
  const Outputs outputs = outputs_of(arguments);
  for (const auto& [flag, output] : outputs) check_output(flag, output, {{record_path(file).string()}});
  const std::vector<Question> questions = begin_batch(setup, file, outputs);
  protect_other_files(arguments);
  SavedAnswers saved(file, questions);
  const Provenance& provenance = saved.identity().provenance;
  std::vector<Correction> corrections;
  if (const auto& calibration = setup.options.calibration) {
    calibration->require_made_with(provenance);
    for (const Question& question : questions) corrections.push_back(calibration->correction_for(question));
  }

  const GoldReader gold(questions);
  GoldRun run{.labelled = {provenance.model, setup.workflow, file, "", questions},
              .provenance = provenance,
              .input_digest = saved.identity().input,
              .columns = saved.identity().columns};
  while (std::optional<BulkRow> row = saved.next()) {
    if (!gold.admit(*row)) {
      ++run.unlabelled;
      continue;
    }
    for (std::size_t i = 0; i < corrections.size() && row->error.empty(); ++i)
      corrections[i].correct(row->answers[i]);
    report_if_bad(file, *row, run.tally.bad);
    run.tally.count(*row);
    gold.observe(*row, run.labelled);
  }
  const std::string& status = saved.probability_status();
  run.labelled.probability_status = corrections.empty() ? status : once_calibrated(status);
  return run;
}

GoldRun answer_labelled_rows(const GoldArguments& arguments) {
  if (arguments.batch.source.file.empty() && arguments.answers.empty()) {
    fail("give --batch, a table with a gold column named after each question; or --answers");
  }
  GoldRun run = arguments.answers.empty() ? ask_the_model(arguments) : read_saved_answers(arguments);
  if (run.labelled.rows.empty()) {
    fail("{}: no good row has a gold label in a column named after a question, such as {}", run.labelled.file,
         excerpt(run.labelled.questions[0].name()));
  }
  if (run.unlabelled > 0)
    note(fmt::format("left out {} with no gold label\n", count_of_rows(run.unlabelled)));
  return run;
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
  for (const FlagGroup& group : std::span(command.groups).subspan(1)) {
    for (const Flag& flag : group.flags) command.exclusive.push_back({"--answers", flag.name});
  }
  command.dependent = {{"--debias", "--max-rotations"}};
  return command;
}

}  // namespace

Command eval_command() {
  const auto arguments = std::make_shared<GoldArguments>();
  return gold_command(
      {.name = "eval",
       .summary = "Measure a workflow's answers against gold labels",
       .example = "ratoon eval --workflow examples/refund.json --batch labelled.csv --report report.html",
       .run = [arguments] { run_eval(*arguments); }},
      *arguments,
      {calibration_flag(arguments->setup.options),
       name_flag("--output", "FILE", arguments->output, "Also write the metrics here")});
}

Command calibrate_command() {
  const auto arguments = std::make_shared<GoldArguments>();
  arguments->output = "calibration.json";
  arguments->fits = true;
  return gold_command({.name = "calibrate",
                       .summary = "Fit a workflow's probabilities to gold labels",
                       .example = "ratoon calibrate --workflow examples/refund.json --batch labelled.csv",
                       .run = [arguments] { run_calibrate(*arguments); }},
                      *arguments,
                      {name_flag("--output", "FILE", arguments->output, "For --calibration"),
                       range_flag("--held-out", arguments->held_out, 0.05, 0.95,
                                  "The share of rows that are kept for the report [0.3]")});
}

}  // namespace ratoon
