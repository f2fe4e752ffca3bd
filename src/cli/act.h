#pragma once

#include "cli/command.h"

namespace ratoon {

// `ratoon act`: one chunk of a robot's actions, from one observation.
Command act_command();

}  // namespace ratoon
