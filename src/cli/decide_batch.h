#pragma once

#include "cli/batch_run.h"

namespace ratoon {

struct BatchOutput {
  std::string file;  // empty for standard output
  bool resume = false;
  bool semicolons = false;
};

// `ratoon decide --batch`.
void decide_batch(const DecideSetup& setup, const BatchArguments& batch, const BatchOutput& output);

}  // namespace ratoon
