#pragma once

#include "cli/command.h"

namespace ratoon {

// `ratoon chat`: a conversation on one session, a line of standard input for each message.
Command chat_command();

}  // namespace ratoon
