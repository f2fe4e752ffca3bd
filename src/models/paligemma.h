#pragma once

#include "models/architecture.h"
#include "models/pi_config.h"

namespace ratoon {

// How a reply follows its prefix.
struct ReplyShape {
  int max_tokens = 256;
  bool skips_position = false;  // openpi leaves one out between the two
};

// Pi0-FAST's model: SigLIP and Gemma, with no expert. A sequence's first pass is the whole prefix, and shows
// the views that its first rows stand for. Each later pass has one token.
std::shared_ptr<const Architecture> paligemma(const PiConfig& config, const ReplyShape& reply);

}  // namespace ratoon
