#pragma once

#include <optional>
#include <string_view>

#include "cli/input.h"
#include "ratoon/workflow.h"

namespace ratoon {

constexpr std::string_view kDialogueHelp = "Type a context, then /run on a line of its own. /quit leaves.\n";

// Reads one request of `decide --interactive`, prompting on standard error: lines of context up to "/run",
// then for each question a line that replaces its instructions unless it is blank. Returns nothing after
// "/quit" or at the end of the input. Ctrl-C starts the request again.
std::optional<DecideRequest> ask_for_request(LineReader& input, const Workflow& workflow);

}  // namespace ratoon
