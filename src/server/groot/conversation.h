#pragma once

#include "server/served_policy.h"
#include "server/server.h"

namespace ratoon::groot {

// Answers one ZeroMQ client, on its connection's thread, until it leaves or the server stops. A policy
// without modalities refuses every call. `on_fatal` is told of a device that has failed.
void converse(const ServedPolicy& policy, http::Connection& connection, Server& server,
              const std::function<void(const std::string&)>& on_fatal);

}  // namespace ratoon::groot
