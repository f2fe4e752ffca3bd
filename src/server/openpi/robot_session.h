#pragma once

#include <functional>
#include <future>
#include <variant>

#include "server/http_exchange.h"
#include "server/openpi/worker.h"
#include "server/served_policy.h"
#include "server/server.h"

namespace ratoon::openpi {

// One client's socket: a reply for each message, until either side ends it. Inferences run on another thread,
// so that this one answers pings.
class RobotSession {
 public:
  using OnFatal = std::function<void(const std::string&)>;

  // Throws http::Refusal unless the request is a handshake. `on_fatal` hears of a device's failure.
  RobotSession(const ServedPolicy& policy, HttpExchange& exchange, Server& server, const OnFatal& on_fatal);

  void run();

 private:
  // A failure crosses threads as a value, since both would share an exception.
  using Outcome = std::variant<Inference, Failure>;

  void answer_messages();
  void on_wake();
  void begin(const http::WebSocket::Message& message);
  void reply();
  void end(const Failure& failure);
  void report(int status);

  const ServedPolicy& policy_;
  HttpExchange& exchange_;
  Server& server_;
  const OnFatal& on_fatal_;
  http::WebSocket socket_;

  // When the present message began, and when it was whole.
  std::optional<http::Clock::time_point> start_;
  http::Clock::time_point received_;
  std::future<Outcome> inference_;      // is valid until its reply is sent
  std::shared_ptr<const void> frames_;  // which it reads
  std::optional<double> previous_total_ms_;
  std::string last_warning_;

  Worker worker_;  // last, since its task uses the rest
};

}  // namespace ratoon::openpi
