#include "cli/batch_run.h"

#include <fmt/format.h>

#include <climits>
#include <cmath>

#include "cli/announce.h"
#include "cli/output.h"
#include "cli/output_guard.h"
#include "cli/policy_flags.h"
#include "cli/progress_bar.h"
#include "decide/calibration.h"
#include "engine/engine.h"

namespace ratoon {

std::vector<Question> begin_batch(const DecideSetup& setup, const std::string& input,
                                  const Outputs& outputs) {
  check_device_flag(setup.engine);
  std::vector<std::string> inputs = setup.files();
  inputs.push_back(input);
  for (const auto& [flag, output] : outputs) {
    check_output(flag, output, inputs);
    check_writable(output);
  }
  // Appending to the input would never end.
  check_output("standard output", "/dev/stdout", {&input, 1});
  return make_query(setup.read_workflow(), {.context = "?", .prompt = setup.prompt}, {"command line"})
      .questions;
}

void check_calibration(const Calibration& calibration, const Provenance& provenance,
                       const std::vector<std::string>& columns) {
  calibration.require_made_with(provenance);
  // A lone column's name never reaches the model.
  if (columns == calibration.columns || (columns.size() == 1 && calibration.columns.size() == 1)) return;
  report(fmt::format(R"(warning: {} was fitted to contexts from --column "{}", and may not hold for others)",
                     calibration.source(), fmt::join(calibration.columns, R"(" --column ")")));
}

SourceOptions with_gold(SourceOptions options, std::span<const Question> questions) {
  for (const Question& question : questions) options.gold.push_back(question.name());
  return options;
}

void report_if_bad(const std::string& file, const BulkRow& row, std::int64_t bad_before) {
  constexpr int kShown = 5;
  if (!row.error.empty() && bad_before < kShown)
    report(fmt::format("{}: row {}, {}", file, row.number, row.error));
}

BatchRun::BatchRun(const DecideSetup& setup, const BatchArguments& batch, Gold gold, const Outputs& outputs)
    : setup_(setup),
      batch_(batch),
      questions_(begin_batch(setup, batch.source.file, outputs)),
      source_(gold == Gold::yes ? with_gold(batch.source, questions_) : batch.source),
      survey_(source_.survey()),
      model_(read_language_model<ModelOutline>(setup.model, setup.checkpoint)),
      prompter_(model_.prompter, questions_, setup.workflow_file(), setup.options, batch.truncate) {
  const Pretrained& checkpoint = model_.checkpoint;
  check_context_flag(setup.engine, checkpoint.architecture->max_positions());
  prompter_.set_max_context(checkpoint.context_bound(setup.engine));
  provenance_ = Provenance::of(checkpoint, setup.engine, setup.options);
  if (const auto& calibration = setup.options.calibration)
    check_calibration(*calibration, provenance_, source_.context_columns());
  for (const auto& [flag, output] : outputs) protect_checkpoint(flag, output, checkpoint.folder);
}

Tally BatchRun::run(Tally tally, const PipelineHooks& hooks) {
  const Stopwatch watch;
  const Tally before = tally;
  std::optional<std::int64_t> total = survey_ ? std::optional(survey_->rows) : std::nullopt;
  const std::int64_t all_rows = batch_.sample > 0 ? source_.sample(batch_.sample) : 0;
  if (batch_.sample > 0) total = std::min<std::int64_t>(batch_.sample, all_rows);

  EngineOptions options = setup_.engine;
  options.warm_up = setup_.warmup.value_or(true);
  // A shared cache has room for the stems, and the largest chunk keeps the largest pass.
  Engine engine(*model_.checkpoint.architecture, *model_.checkpoint.open_weights(options), options,
                Engine::Drafts::no, SharedCache{batch_.cache_mb, 0, INT_MAX});
  announce(setup_.model, options, engine.status());
  if (source_.guessed_the_column())
    note(fmt::format("the text is in {}\n", excerpt(source_.context_columns()[0])));
  prompter_.set_max_context(engine.max_context());

  std::optional<ProgressBar> progress;
  const auto on_start = [&](int left_out) {
    if (left_out > 0) {
      note(
          fmt::format("the cache has no room for {} of {} questions and orders, so each row computes those "
                      "again; a larger --cache-mb would be faster\n",
                      left_out, prompter_.stems().size()));
    }
    if (hooks.on_start) hooks.on_start(left_out);
    progress.emplace(tally.rows, total);
  };
  const auto on_rows = [&](std::span<const BulkRow> rows) {
    progress->clear();
    hooks.on_rows(rows);
    for (const BulkRow& row : rows) {
      report_if_bad(source_.table().name(), row, tally.bad - before.bad);
      tally.count(row);
    }
    progress->show(tally.rows);
  };
  const std::int64_t tokens =
      answer_rows(source_, prompter_, engine, questions_, setup_.options, {hooks.admit, on_start, on_rows});
  const double seconds = progress->seconds();
  progress->clear();

  summarise(before, tally, tokens, seconds);
  if (tally.rows > 0 && batch_.sample > 0) {
    const double all = seconds * static_cast<double>(all_rows) / static_cast<double>(tally.rows);
    note(fmt::format("at this rate all {} would take about {}, loading included\n", count_of_rows(all_rows),
                     time_in_words(watch.elapsed_ms() / 1000 - seconds + all)));
  }
  return tally;
}

void BatchRun::summarise(const Tally& before, const Tally& after, std::int64_t tokens, double seconds) const {
  const auto a_second = [&](std::int64_t count) {
    return with_commas(std::llround(static_cast<double>(count) / seconds));
  };
  const std::int64_t rows = after.rows - before.rows;
  std::string text = count_of_rows(rows);
  if (rows > 0) {
    text += fmt::format(" in {}: {} a minute, {} new tokens a second", time_in_words(seconds),
                        a_second(60 * rows), a_second(tokens));
  }
  if (before.rows > 0) text += fmt::format("; {} had been done", with_commas(before.rows));
  if (after.truncated > 0) text += fmt::format("; {} truncated", with_commas(after.truncated));
  note(text + "\n");
}

void fail_if_any_bad(const Tally& tally, std::string_view what_became_of_them) {
  if (tally.bad == 0) return;
  fail("{} of {} had an error; {}", with_commas(tally.bad), count_of_rows(tally.rows), what_became_of_them);
}

}  // namespace ratoon
