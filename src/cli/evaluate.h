#pragma once

#include "cli/command.h"

namespace ratoon {

Command eval_command();
Command calibrate_command();

}  // namespace ratoon
