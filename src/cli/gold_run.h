// Pairs gold labels with answers, for `eval` and `calibrate`.
#pragma once

#include "cli/batch_run.h"
#include "evaluate/labelled.h"

namespace ratoon {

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

// The answers are the model's, or those saved in --answers. The labels are those of --batch, or else the ones
// that were saved with the answers.
GoldRun answer_labelled_rows(const GoldArguments& arguments);

}  // namespace ratoon
