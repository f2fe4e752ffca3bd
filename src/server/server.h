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
class Server;

// A route that the server answers itself, if it is given it: health, as openpi's server reports it.
constexpr std::string_view kPlainHealth = "/healthz";
// nginx's status for a request whose client has gone.
constexpr int kClientLeft = 499;

// What differs between serving a language model and a policy. Threads share it.
class ServedModel {
 public:
  virtual ~ServedModel() = default;

  // A request that has passed the guards, with its body unread. May throw.
  virtual void answer(const Route& route, HttpExchange& exchange, Server& server) = 0;
  // May take over a connection whose first bytes are another protocol's, and returns whether it did.
  virtual bool take_over(http::Connection& /*connection*/, Server& /*server*/) { return false; }
  // How long the present pass has taken.
  virtual std::chrono::milliseconds pass_time() const = 0;
  virtual std::string render(const Metrics& metrics) const = 0;
};

// Guards requests, and hands them to their routes.
class Server {
 public:
  // Listens at once, but only to say that the model is loading.
  Server(ServerOptions options, std::vector<Route> routes);

  std::string url() const;
  // Whether other machines can use it without a key.
  bool is_exposed() const { return exposed_; }

  // `model` must outlive the server.
  void open(ServedModel& model, BodyLimits limits);
  // These refuse new requests, and return whether the open ones ended in time. cancel() makes them fail.
  bool drain(std::chrono::milliseconds time);
  bool cancel(std::chrono::milliseconds time);

  // These are for the model.
  http::BodyBudget& budget() { return *budget_; }
  const Access& access() const { return access_; }
  // Is set once new requests are refused.
  std::stop_token stopping() const { return stopping_.get_token(); }
  // To the log and the metrics.
  void report(const RequestRecord& record);
  void log(const std::string& line) const { options_.log(line); }

 private:
  enum class Phase { loading, ready, draining, cancelling };

  Server(http::ListeningSocket socket, ServerOptions& options, std::vector<Route>& routes);

  void handle(http::Connection& connection);
  void dispatch(HttpExchange& exchange, const Route* route);
  const Route* find_route(const http::RequestHead& request) const;
  void answer_health(HttpExchange& exchange) const;
  Failure current_failure() const;
  http::Response turn_away();
  bool await_idle(std::chrono::milliseconds time);

  ServerOptions options_;
  std::vector<Route> routes_;
  int port_;
  bool exposed_;
  Access access_;
  Metrics metrics_;

  std::atomic<Phase> phase_ = Phase::loading;
  std::stop_source stopping_;
  // These are set when loading ends.
  ServedModel* model_ = nullptr;
  std::optional<http::BodyBudget> budget_;

  std::mutex mutex_;
  std::condition_variable idle_;
  int open_requests_ = 0;

  http::Listener listener_;  // last, since its threads use the rest
};

}  // namespace ratoon
