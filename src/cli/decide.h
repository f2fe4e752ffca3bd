#pragma once

#include "cli/command.h"

namespace ratoon {

// `ratoon decide`: answers a workflow's questions about one context, or about each that is typed.
Command decide_command();

}  // namespace ratoon
