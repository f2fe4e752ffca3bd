#pragma once

#include "cli/command.h"

namespace ratoon {

// `ratoon info`: the version, and each device with its kernels.
Command info_command();

}  // namespace ratoon
