#pragma once

#include "server/openpi/served_policy.h"
#include "server/server.h"

namespace ratoon::groot {

// Answers one ZeroMQ client, on its connection's thread, until it leaves or the server stops. `on_fatal` is
// told of a device that has failed.
void converse(const openpi::ServedPolicy& policy, const Modalities& modalities, http::Connection& connection,
              Server& server, const std::function<void(const std::string&)>& on_fatal);

}  // namespace ratoon::groot
