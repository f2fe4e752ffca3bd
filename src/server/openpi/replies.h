// The server's messages in openpi's protocol, as msgpack.
#pragma once

#include <optional>
#include <string>

#include "server/served_policy.h"

namespace ratoon::openpi {

struct Timing {
  double policy_ms = 0;                     // the model's
  double server_ms = 0;                     // from the whole message to the actions
  std::optional<double> previous_total_ms;  // from the last message's first byte until its reply was sent
};

std::string metadata_message(const ServedPolicy& policy);

// Throws Error unless the actions have the policy's shape, and are finite.
std::string actions_message(const ServedPolicy& policy, const Actions& actions, const Timing& timing);

}  // namespace ratoon::openpi
