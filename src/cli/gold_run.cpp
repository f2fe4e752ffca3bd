#include "cli/gold_run.h"

#include <filesystem>

#include "bulk/answer_index.h"
#include "bulk/gold.h"
#include "cli/output.h"
#include "cli/output_guard.h"
#include "cli/progress_bar.h"
#include "decide/answers.h"
#include "decide/calibration.h"

namespace ratoon {
namespace {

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

// The table behind --answers may be no input here, yet its labels are what costs most to lose.
void protect_other_files(const GoldArguments& arguments) {
  check_replaces_own_kind("--report", arguments.report, "a report", "<title>Ratoon ");
  if (arguments.fits) {
    check_replaces_own_kind("--output", arguments.output, "a calibration",
                            fmt::format(R"("{}")", kCalibrationFormat));
  } else {
    check_replaces_own_kind("--output", arguments.output, "a file of metrics", R"("workflow": ")");
  }
}

GoldRun ask_the_model(const GoldArguments& arguments) {
  const DecideSetup& setup = arguments.setup;
  BatchRun batch(setup, arguments.batch, BatchRun::Gold::yes, outputs_of(arguments));
  protect_other_files(arguments);
  const GoldReader gold(batch.questions());
  GoldRun run{.labelled = {setup.model, setup.workflow_file(), batch.source().table().name(),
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
  for (const auto& [flag, output] : outputs)
    check_output(flag, output, {{record_path(file).string(), arguments.batch.source.file}});
  const std::vector<Question> questions = begin_batch(setup, file, outputs);
  protect_other_files(arguments);
  SavedAnswers saved(file, questions);
  const Provenance& provenance = saved.identity().provenance;
  std::vector<Correction> corrections;
  if (const auto& calibration = setup.options.calibration) {
    check_calibration(*calibration, provenance, saved.identity().columns);
    for (const Question& question : questions) corrections.push_back(calibration->correction_for(question));
  }

  const GoldReader gold(questions);
  GoldRun run{.labelled = {provenance.model, setup.workflow_file(), file, "", questions},
              .provenance = provenance,
              .input_digest = saved.identity().input,
              .columns = saved.identity().columns};
  std::optional<RowSource> table;
  std::optional<AnswerIndex> index;
  if (SourceOptions labels = arguments.batch.source; !labels.file.empty()) {
    labels.columns = run.columns;
    table.emplace(with_gold(std::move(labels), questions));
    run.labelled.file = table->table().name();
    run.input_digest = table->survey().value_or(Survey()).digest;
    index.emplace(saved, questions);
  }
  while (std::optional<BulkRow> row = table ? table->next() : saved.next()) {
    if (!gold.admit(*row)) {
      ++run.unlabelled;
      continue;
    }
    if (index) index->answer(*row);
    for (std::size_t i = 0; i < corrections.size() && row->error.empty(); ++i)
      corrections[i].correct(row->answers[i]);
    report_if_bad(run.labelled.file, *row, run.tally.bad);
    run.tally.count(*row);
    gold.observe(*row, run.labelled);
  }
  const std::string& status = saved.probability_status();
  run.labelled.probability_status = corrections.empty() ? status : once_calibrated(status);
  return run;
}

}  // namespace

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

}  // namespace ratoon
