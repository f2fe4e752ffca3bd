// All that an evaluation found, and the three forms in which it is given.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/json.h"
#include "evaluate/assessment.h"

namespace ratoon {

struct QuestionFindings {
  Assessment result;
  // Of a fit only:
  Assessment before;
  int fitted_rows = 0;
  double temperature = 1;
};

struct Findings {
  const LabelledRun& run;
  double target_error = 0;
  std::optional<double> fitted_target;        // what a calibration's thresholds are for
  std::optional<std::int64_t> held_out_rows;  // of a fit, which is judged on these alone
  std::vector<QuestionFindings> questions;

  bool is_calibrated() const { return fitted_target.has_value(); }
  bool is_fit() const { return held_out_rows.has_value(); }
  std::int64_t fitted_rows() const { return std::ssize(run.rows) - *held_out_rows; }

  // Whether always giving the commonest label would meet the target error.
  bool is_lopsided(const QuestionFindings& question) const {
    return question.result.rows > 0 && *question.result.figures.majority_accuracy >= 1 - target_error;
  }

  Figures mean(Assessment QuestionFindings::* side) const {
    std::vector<Figures> all;
    all.reserve(questions.size());
    for (const QuestionFindings& question : questions) all.push_back((question.*side).figures);
    return mean_of(all);
  }
};

Json findings_json(const Findings& findings);
std::string findings_text(const Findings& findings);
std::string findings_html(const Findings& findings);

}  // namespace ratoon
