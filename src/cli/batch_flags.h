#pragma once

#include "bulk/row_source.h"
#include "cli/command.h"
#include "ratoon/options.h"

namespace ratoon {

struct BatchArguments {
  SourceOptions source;
  bool truncate = false;
  int sample = 0;
  int cache_mb = 0;
};

FlagGroup batch_flags(BatchArguments& batch);
// Those of the engine's that apply.
FlagGroup batch_engine_flags(EngineOptions& options);

}  // namespace ratoon
