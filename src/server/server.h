#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>

#include "http/listener.h"
#include "server/access.h"
#include "server/metrics.h"
#include "server/route.h"
#include "server/server_options.h"

namespace ratoon {

class HttpExchange;

// Guards requests, and hands them to their routes.
class Server {
 public:
  // Listens at once, but only to say that the model is loading.
  Server(ServerOptions options, std::vector<Route> routes);

  std::string url() const;
  // Whether other machines can use it without a key.
  bool is_exposed() const { return exposed_; }

  // `services` must outlive the server.
  void open(Services& services, BodyLimits limits);
  // These refuse new requests, and return whether the open ones ended in time. cancel() makes them fail.
  bool drain(std::chrono::milliseconds time);
  bool cancel(std::chrono::milliseconds time);

 private:
  enum class Phase { loading, ready, draining, cancelling };

  Server(http::ListeningSocket socket, ServerOptions& options, std::vector<Route>& routes);

  void handle(http::Connection& connection);
  void dispatch(HttpExchange& exchange, const Route* route);
  const Route* find_route(const http::RequestHead& request) const;
  void answer_health(HttpExchange& exchange) const;
  Failure current_failure() const;
  http::Response turn_away();
  void report(const RequestRecord& record);
  bool await_idle(std::chrono::milliseconds time);

  ServerOptions options_;
  std::vector<Route> routes_;
  int port_;
  bool exposed_;
  Access access_;
  Metrics metrics_;

  std::atomic<Phase> phase_ = Phase::loading;
  // These are set when loading ends.
  Services* services_ = nullptr;
  std::optional<http::BodyBudget> budget_;

  std::mutex mutex_;
  std::condition_variable idle_;
  int open_requests_ = 0;

  http::Listener listener_;  // last, since its threads use the rest
};

}  // namespace ratoon
