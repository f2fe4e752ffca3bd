// The noise that a chunk starts from, and real-time chunking's pull toward the last chunk.
#pragma once

#include "models/pi.h"
#include "policy/processor.h"

namespace ratoon {

// These throw InputError for options that break a rule.
std::vector<float> noise_for(const InferOptions& options, int rows, int cols);
FlowPath flow_path(const InferOptions& options, const PiConfig& config, const Processor& processor,
                   const ObservationView& observation);

// Empty unless the guidance would end before the first action that the robot executes.
std::string continuation_warning(const InferOptions& options);

}  // namespace ratoon
