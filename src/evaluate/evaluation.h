// What `ratoon eval` and `ratoon calibrate` work out.
#pragma once

#include "decide/calibration.h"
#include "evaluate/labelled.h"

namespace ratoon {

struct Evaluation {
  Json json;         // what the command prints
  std::string text;  // the same in brief, as a table for a terminal
  std::string html;  // a page that needs no other file
};

// With a `calibration`, which the probabilities have been through, its thresholds are put to the test too.
Evaluation evaluate(const LabelledRun& run, double target_error, const Calibration* calibration);

struct Fitted {
  std::vector<Correction> corrections;  // for each question
  Evaluation held_out;                  // before and after
};

// Sets aside this share of the rows, and fits to the rest. Throws InputError if there are too few.
Fitted calibrate(const LabelledRun& run, double target_error, double held_out_share);

}  // namespace ratoon
