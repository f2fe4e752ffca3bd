#pragma once

#include <stop_token>
#include <string>

#include "decide/prompter.h"
#include "engine/scheduler_status.h"

namespace ratoon {

struct SharedScoring : Scoring {
  int input_tokens = 0;   // the prefix once, and every branch
  int cached_tokens = 0;  // of those
};

// Scores a query in a scheduler's passes, and waits for it. Only requests with the same salt share a prefix.
// Throws InputError, CapacityError if the queue is full or too slow, Cancelled and DeviceError.
SharedScoring score_shared(Scheduler& scheduler, const PreparedQuery& prepared, const std::string& salt,
                           const std::stop_token& stop = {});

}  // namespace ratoon
