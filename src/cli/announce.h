#pragma once

#include <string>

#include "engine/status.h"
#include "ratoon/options.h"

namespace ratoon {

// Says on standard error what was loaded, and where.
void announce(const std::string& model, const EngineOptions& options, const EngineStatus& status);

// Such as "bfloat16 on fp8 weights".
std::string precision_of(const EngineStatus& status);

}  // namespace ratoon
