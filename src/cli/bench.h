#pragma once

#include "cli/command.h"

namespace ratoon {

Command bench_command();

}  // namespace ratoon
