#pragma once

#include "cli/command.h"

namespace ratoon {

// `ratoon info`: the version, each device with its kernels, and what the engine's flags would choose.
Command info_command();

}  // namespace ratoon
