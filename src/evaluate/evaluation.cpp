#include "evaluate/evaluation.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "evaluate/findings.h"
#include "evaluate/fit.h"
#include "text/field.h"

namespace ratoon {
namespace {

void check_run(const LabelledRun& run, double target_error) {
  if (!(target_error >= 0 && target_error <= 1))
    fail("the target error must be from 0 to 1, got {}", target_error);
  for (std::size_t i = 0; i < run.questions.size(); ++i) {
    for (const LabelledAnswer& seen : run.observations[i]) {
      if (std::ranges::all_of(seen.probabilities, [](double value) { return std::isfinite(value); }))
        continue;
      fail<Error>("{}: row {}: the model gave question {} a probability that is not a number", run.file,
                  run.rows[seen.row].number, excerpt(run.questions[i].name()));
    }
  }
}

Evaluation present(const Findings& findings) {
  return {findings_json(findings), findings_text(findings), findings_html(findings)};
}

}  // namespace

Evaluation evaluate(const LabelledRun& run, double target_error, const Calibration* calibration) {
  check_run(run, target_error);
  Findings findings{.run = run, .target_error = target_error};
  if (calibration) findings.fitted_target = calibration->target_error;
  for (std::size_t i = 0; i < run.questions.size(); ++i) {
    const Correction* applied = calibration ? &calibration->correction_for(run.questions[i]) : nullptr;
    findings.questions.push_back(
        {.result = assess(run.questions[i], run.observations[i], target_error, applied)});
  }
  return present(findings);
}

Fitted calibrate(const LabelledRun& run, double target_error, double held_out_share) {
  check_run(run, target_error);
  if (!(held_out_share > 0 && held_out_share < 1)) {
    fail("the share of rows held out must be above 0 and below 1, got {}", held_out_share);
  }
  const auto held_out = [&](const LabelledRow& row) { return is_held_out(row, held_out_share); };
  Findings findings{.run = run,
                    .target_error = target_error,
                    .fitted_target = target_error,
                    .held_out_rows = std::ranges::count_if(run.rows, held_out)};
  std::vector<Correction> corrections;
  for (std::size_t i = 0; i < run.questions.size(); ++i) {
    RowSplit split = split_rows(run, i, held_out_share);
    const Correction& correction = corrections.emplace_back(fit_correction(split, target_error));
    QuestionFindings& found = findings.questions.emplace_back();
    found.fitted_rows = static_cast<int>(split.fitted.size());
    found.temperature = correction.temperature;
    found.before = assess(run.questions[i], split.held_out, target_error, nullptr);
    for (LabelledAnswer& seen : split.held_out) seen.probabilities = correction.apply(seen.probabilities);
    found.result = assess(run.questions[i], split.held_out, target_error, &correction);
  }
  return {std::move(corrections), present(findings)};
}

}  // namespace ratoon
