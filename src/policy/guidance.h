// The noise that a chunk starts from, and real-time chunking's pull toward the last chunk.
#pragma once

#include "models/pi.h"
#include "policy/processor.h"

namespace ratoon {

// Throws InputError for options that break a rule.
FlowPath flow_path(const InferOptions& options, const PiConfig& config, const Processor& processor,
                   const Observation& observation);

}  // namespace ratoon
