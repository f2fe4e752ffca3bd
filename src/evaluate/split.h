// Which rows are fitted to, and which are kept back to judge the fit.
#pragma once

#include <cstdint>
#include <vector>

#include "evaluate/labelled.h"

namespace ratoon {

// Depends on the row's text alone.
bool is_held_out(const LabelledRow& row, double held_out_share);

struct RowSplit {
  std::vector<const LabelledAnswer*> fitted;  // in a random order that owes nothing to the file's
  std::vector<int> texts;                     // for each of those, a count from 0 that equal texts share
  std::vector<LabelledAnswer> held_out;
};

// Throws InputError if either side has too few texts.
RowSplit split_rows(const LabelledRun& run, std::size_t question, double held_out_share);

}  // namespace ratoon
