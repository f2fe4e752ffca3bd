#pragma once

#include <string>

#include "decide/prompter.h"
#include "decide/scoring.h"
#include "engine/status.h"
#include "ratoon/decision.h"

namespace ratoon {

// Where and how long a query ran.
struct RunRecord {
  std::string model;
  std::string revision;  // empty for a plain folder
  EngineStatus engine;
  double scoring_ms = 0;
};

// The answers, with metadata on what ran.
Decision make_decision(const PreparedQuery& prepared, const Scoring& scoring, const RunRecord& run);

}  // namespace ratoon
