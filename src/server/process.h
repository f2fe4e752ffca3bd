// A server's process, from its start to its exit.
#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "server/server_options.h"

namespace ratoon {

class Server;

// Takes over SIGTERM and SIGINT, which end the process at once until it serves.
void prepare_process();

// Throws what a server would for its address and its origins, for a caller that must wait before it listens.
void check_server_options(const ServerOptions& options);

void warn_if_exposed(const Server& server, const ServerOptions& options);

// From any thread: says why, and makes run_until_stopped exit with 1.
void stop_for_failed_device(const ServerOptions& options, const std::string& message);

// From any thread: stops the server as a signal does.
void stop_on_request();

// Calls `on_ready`, and `each_second` until a signal. Then drains the server, and exits if it will not stop.
void run_until_stopped(Server& server, std::chrono::milliseconds drain_timeout,
                       const std::function<void()>& on_ready, const std::function<void()>& each_second);

}  // namespace ratoon
