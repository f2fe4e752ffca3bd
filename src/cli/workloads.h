#pragma once

#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "decide/scoring.h"

namespace ratoon {

// The token counts of a request that `ratoon bench` times.
struct DecideWorkload {
  std::string name;
  int prefix = 0;
  std::vector<int> branches;

  // decide-one, decide-triage, decide-audit, or counts such as 512+32+40. Throws InputError.
  static DecideWorkload parse(const std::string& name);

  int longest_prompt() const;
  // Four options a question. Each `run` has other tokens, so none can reuse an earlier one's work.
  std::vector<ScoringTask> tasks(int vocab_size, int run) const;
};

// The shape of Qwen2.5-1.5B.
Config decide_workload_config();

}  // namespace ratoon
