#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "cache/marks.h"
#include "chat/host.h"
#include "engine/scheduler_status.h"
#include "text/token_filter.h"

namespace ratoon {

struct ReplyOrder {
  std::vector<Token> prompt;
  Marks marks;
  std::string salt;       // only requests with the same one share a prefix
  DecodeOptions options;  // `max_tokens` is cut to the room that is left; `on_progress` is not called
  std::unique_ptr<TokenFilter> filter;
  std::optional<int> top_logprobs;  // asks for log-probabilities, with this many alternatives
};

// Under the model's own distribution, before penalties, temperature and filters.
struct Likelihood {
  Token token = 0;
  float log_probability = 0;
};

struct DrawnToken : Likelihood {
  std::vector<Likelihood> top;  // the most probable first
};

struct ReplyUpdate {
  std::vector<DrawnToken> tokens;      // since the last update; an end token comes too
  std::optional<FinishReason> finish;  // in the last one
  // So far.
  int cached_tokens = 0;
  int drafted_tokens = 0;
  int accepted_tokens = 0;
};

class ReplyJob;

// A reply that shares a scheduler's passes and prefix tree. Destroying it cancels the rest.
class ReplyStream {
 public:
  // Throws InputError for bad options or a prompt that leaves no room, and CapacityError if the queue is
  // full.
  ReplyStream(Scheduler& scheduler, ReplyOrder order, const DecodeDefaults& defaults,
              std::stop_token stop = {});
  ReplyStream(ReplyStream&&) noexcept = default;
  ~ReplyStream();

  // Waits for tokens, but no longer than `patience`. Throws Cancelled after a stop, CapacityError if the
  // reply could not start in time, and DeviceError.
  ReplyUpdate next(std::chrono::milliseconds patience);

 private:
  std::shared_ptr<ReplyJob> job_;
};

}  // namespace ratoon
