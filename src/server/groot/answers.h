// The server's messages in GR00T's protocol.
#pragma once

#include "policy/policy_outline.h"
#include "server/groot/call.h"

namespace ratoon::groot {

// A chunk for each observation of a batch, by group, as float32.
std::string actions_answer(const std::vector<Actions>& chunks, const Modalities& modalities,
                           const Dialect& dialect);
std::string modalities_answer(const Modalities& modalities);
std::string ping_answer();
std::string empty_answer();
std::string error_answer(std::string_view message);

}  // namespace ratoon::groot
