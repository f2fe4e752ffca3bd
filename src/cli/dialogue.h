#pragma once

#include <istream>
#include <optional>

#include "ratoon/workflow.h"

namespace ratoon {

// Reads one request of `decide --interactive`, prompting on standard error: lines of context up to "/run",
// then for each question a line that replaces its instructions unless it is blank. Returns nothing after
// "/quit" or at the end of the input.
std::optional<DecideRequest> ask_for_request(std::istream& input, const Workflow& workflow);

}  // namespace ratoon
