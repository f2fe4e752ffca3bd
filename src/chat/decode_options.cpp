#include "chat/drafter.h"
#include "chat/host.h"
#include "core/error.h"

namespace ratoon {

void check_decode_options(const DecodeOptions& options) {
  const auto require = [](const char* name, const auto& value, double least, double most) {
    if (!value || (*value >= least && *value <= most)) return;
    fail("{} must be from {} to {}, not {}", name, least, most, *value);
  };
  const Sampling& sampling = options.sampling;
  require("max_tokens", options.max_tokens, 0, INT32_MAX);
  require("draft_tokens", options.draft_tokens, 0, kMaxDrafts);
  require("temperature", sampling.temperature, 0, 100);
  require("top_k", sampling.top_k, 0, INT32_MAX);
  require("top_p", sampling.top_p, 0, 1);
  require("min_p", sampling.min_p, 0, 1);
  require("repetition_penalty", sampling.repetition_penalty, 0.01, 100);
  require("presence_penalty", sampling.presence_penalty, -100, 100);
  require("frequency_penalty", sampling.frequency_penalty, -100, 100);
}

}  // namespace ratoon
