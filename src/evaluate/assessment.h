// How good one question's answers are.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "decide/calibration.h"
#include "evaluate/figures.h"
#include "evaluate/labelled.h"
#include "evaluate/threshold.h"

namespace ratoon {

// The answers in one tenth of the range of confidence.
struct ConfidenceBin {
  int rows = 0, right = 0;
  double total_confidence = 0;
};

struct Confusion {
  int gold = 0, answer = 0;
  int rows = 0;
  int gold_rows = 0;  // all that have this gold label
};

struct Mistake {
  int row = 0, gold = 0;
  Guess guess;
};

struct Assessment {
  int rows = 0;
  int majority = 0;  // the commonest gold label
  Figures figures;
  std::array<ConfidenceBin, 10> bins;
  std::vector<Cutoff> curve;          // enough of the cutoffs to draw
  std::vector<Confusion> confusions;  // the commonest few
  std::vector<Mistake> mistakes;      // the most confident few
};

// `applied` is the correction that the probabilities have been through, if any. Its threshold is measured
// too.
Assessment assess(const Question& question, std::span<const LabelledAnswer> observations, double target_error,
                  const Correction* applied);

}  // namespace ratoon
