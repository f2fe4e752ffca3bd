#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/host.h"
#include "checkpoint/config.h"

namespace ratoon {

struct SessionTimes {
  std::vector<double> ms;
  // Of a prefill or an append: until the first token is committed and yielded, one pass after it was drawn.
  std::vector<double> streamed_ms;
};

// One step of a long session, as `ratoon bench` times it.
struct SessionWorkload {
  enum class Step { decode, cycle, prefill, append };

  Step step = Step::decode;
  int tokens = 0;  // held before the step, or read by a prefill

  // decode-27b, decode-27b-long, cycle-27b, prefill-27b or append-27b, perhaps with other tokens as @N.
  static std::optional<SessionWorkload> parse(const std::string& name);

  int context_for(int runs) const;
  SessionTimes measure(const Host& host, int runs) const;
};

// The shape of Qwen3.6-27B.
Config session_workload_config();

}  // namespace ratoon
