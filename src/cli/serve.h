#pragma once

#include "cli/command.h"

namespace ratoon {

Command serve_command();

}  // namespace ratoon
