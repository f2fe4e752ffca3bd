#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ratoon/workflow.h"

namespace ratoon {

// One question's answer for one row that has a gold label.
struct LabelledAnswer {
  int row = 0;   // its place in LabelledRun::rows
  int gold = 0;  // the index of the right option
  std::vector<double> probabilities;
};

struct LabelledRow {
  std::int64_t number = 0;  // in the file, from 1
  std::string text;         // the start of its context
  std::uint64_t hash = 0;   // of its whole context, and the same on every machine
};

// A workflow's answers over a labelled file.
struct LabelledRun {
  std::string model, workflow, file;  // their names, which may be any bytes
  std::string probability_status;
  std::vector<Question> questions;
  std::vector<LabelledRow> rows;
  std::vector<std::vector<LabelledAnswer>>
      observations;           // for each question; a row may lack a label for some
  std::int64_t bad_rows = 0;  // which were left out
};

}  // namespace ratoon
