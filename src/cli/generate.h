#pragma once

#include "cli/command.h"

namespace ratoon {

// `ratoon generate`: one reply to a prompt or a conversation.
Command generate_command();

}  // namespace ratoon
