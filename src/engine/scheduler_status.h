#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "ratoon/error.h"

namespace ratoon {

class Scheduler;

// The caller's stop token ended a request.
class Cancelled : public Error {
 public:
  Cancelled() : Error("the request was cancelled") {}
};

struct SchedulerOptions {
  // The cache of keys, values and recurrent states. 0 chooses from the model and the free memory.
  int cache_mb = 0;
  // Beside a GPU, host memory for the snapshots that were used least lately. Negative chooses.
  int host_cache_mb = -1;
  // The most prompt tokens in a pass; fewer deep in a context, where each costs more. 0 chooses.
  int chunk_tokens = 0;
  int max_running = 64;
  // One more waiting request, or one that has waited longer than this to start, is a CapacityError.
  int max_queue = 256;
  std::chrono::milliseconds max_wait = std::chrono::minutes(5);
  // Called once, on the device's thread, after a device error has failed every request.
  std::function<void(const std::string& message)> on_fatal;
};

struct SchedulerStatus {
  int running = 0;
  int waiting = 0;
  // How long the present pass has taken; zero between passes.
  std::chrono::milliseconds pass_time{0};

  int cache_tokens = 0;
  int used_cache_tokens = 0;  // by requests and the prefix tree
  int states = 0;             // recurrent ones, on the device
  int host_states = 0;
  int chunk_tokens = 0;  // at the start of a context
  int snapshots = 0;     // on the device and in host memory

  // Since the start.
  std::chrono::duration<double> engine_time{0};  // in passes
  std::uint64_t passes = 0;
  std::uint64_t computed_tokens = 0;
  std::uint64_t evicted_tokens = 0;
  std::uint64_t suspensions = 0;
};

}  // namespace ratoon
