#pragma once

#include "checkpoint/weights.h"
#include "engine/scheduler_status.h"
#include "engine/status.h"
#include "models/architecture.h"
#include "ratoon/options.h"

namespace ratoon {

// The thread that owns an engine, and packs the work of many requests into its passes.
class Scheduler {
 public:
  Scheduler(const Architecture& architecture, const Weights& weights, const EngineOptions& engine,
            SchedulerOptions options);
  // Waits for the present pass, and cancels what is left.
  ~Scheduler();

  // Any thread may call these, and none waits for a pass.
  SchedulerStatus status() const;
  const EngineStatus& engine_status() const;  // as it was loaded
  int max_context() const;
  bool has_draft_head() const;
};

}  // namespace ratoon
