#include "server/server.h"

#include <algorithm>

#include "server/http_exchange.h"
#include "server/playground.h"

namespace ratoon {
namespace {

constexpr std::string_view kHealth = "/health";
constexpr std::string_view kMetrics = "/metrics";

bool matches(std::string_view pattern, std::string_view path) {
  return pattern.ends_with('*') ? path.starts_with(pattern.substr(0, pattern.size() - 1)) : path == pattern;
}

bool takes(const Route& route, std::string_view method) {
  return route.method == method || (route.method == "GET" && method == "HEAD");
}

// The server answers these itself.
std::vector<Route> with_own_routes(std::vector<Route> routes) {
  for (const std::string_view path : {kHealth, kMetrics}) {
    routes.insert(routes.begin(), {"GET", std::string(path), nullptr, openai_error_body});
  }
  return routes;
}

}  // namespace

BodyLimits BodyLimits::within(std::size_t memory, int max_body_mb) {
  constexpr std::size_t kMiB = 1 << 20;
  const std::size_t all = memory / http::kBodyGrowth;
  // There is room for two, since for a moment a body is there both compressed and not.
  const std::size_t each =
      kMiB * (max_body_mb > 0 ? max_body_mb : std::clamp<std::size_t>(all / 2 / kMiB, 1, 32));
  return {each, std::max(all, 2 * each)};
}

Server::Server(ServerOptions options, std::vector<Route> routes)
    : Server(http::ListeningSocket(options.host, options.port), options, routes) {}

Server::Server(http::ListeningSocket socket, ServerOptions& options, std::vector<Route>& routes)
    : options_(std::move(options)),
      routes_(with_own_routes(std::move(routes))),
      port_(socket.port()),
      exposed_(!socket.is_loopback() && options_.api_key.empty()),
      access_(options_.api_key, options_.allowed_origins, options_.host, socket.is_loopback()),
      listener_(std::move(socket), {.max_connections = options_.max_connections,
                                    .timeouts = options_.timeouts,
                                    .handle = [this](http::Connection& connection) { handle(connection); },
                                    .turn_away = [this] { return turn_away(); }}) {}

std::string Server::url() const {
  const bool is_ipv6 = options_.host.find(':') != std::string::npos;
  return fmt::format("http://{}:{}", is_ipv6 ? "[" + options_.host + "]" : options_.host, port_);
}

void Server::open(ServedModel& model, BodyLimits limits) {
  model_ = &model;
  budget_.emplace(limits.each, limits.all);
  phase_ = Phase::ready;
}

bool Server::drain(std::chrono::milliseconds time) {
  phase_ = Phase::draining;
  stopping_.request_stop();
  if (await_idle({})) return true;
  options_.log(
      fmt::format("ratoon: waiting up to {} s for the open requests; a second signal stops at once\n",
                  std::chrono::duration<double>(time).count()));
  return await_idle(time);
}

bool Server::cancel(std::chrono::milliseconds time) {
  phase_ = Phase::cancelling;
  stopping_.request_stop();
  listener_.cancel();
  return await_idle(time);
}

bool Server::await_idle(std::chrono::milliseconds time) {
  std::unique_lock lock(mutex_);
  return idle_.wait_for(lock, time, [this] { return open_requests_ == 0; });
}

void Server::handle(http::Connection& connection) {
  const auto count = [this](int change) {
    const std::lock_guard lock(mutex_);
    open_requests_ += change;
    if (open_requests_ == 0) idle_.notify_all();
  };
  const auto leave = [&](Server*) { count(-1); };
  count(1);
  const std::unique_ptr<Server, decltype(leave)> counted(this, leave);

  if (phase_ != Phase::loading && model_->take_over(connection, *this)) return;
  HttpExchange exchange(connection);
  try {
    connection.read_head();
    dispatch(exchange, find_route(connection.head()));
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    const Route* route = find_route(connection.head());
    exchange.respond((route != nullptr ? route->error_body : openai_error_body)(failure), failure.status);
  }
  if (phase_ >= Phase::draining) connection.close_after_response();
  report(exchange.record());
  exchange.finish();
}

void Server::dispatch(HttpExchange& exchange, const Route* route) {
  const http::RequestHead& request = exchange.head();
  if (route != nullptr) exchange.note_route(route->path);
  exchange.add_headers(access_.check_browser(request));
  if (is_preflight(request)) {
    exchange.add_headers(preflight_headers(request));
    return exchange.respond_with_text(204, "", "text/plain");
  }
  const bool is_playground =
      route != nullptr && (route->path == kPlaygroundPage || route->path == kPlaygroundFiles);
  const bool is_health = route != nullptr && (route->path == kHealth || route->path == kPlainHealth);
  if (!is_health && !is_playground) access_.check_key(request);
  if (route == nullptr) {
    http::refuse(404,
                 "there is no route {}; OpenAI's clients take a base URL that ends in /v1, and Anthropic's "
                 "and TypeSafe's one without",
                 request.path);
  }
  if (!takes(*route, request.method)) {
    exchange.add_headers({{"Allow", route->method}});
    http::refuse(405, "{}: the method must be {}, got {}", request.path, route->method, request.method);
  }

  if (is_playground) return serve_playground(exchange);
  if (is_health) return answer_health(exchange);
  const Phase phase = phase_;
  if (phase == Phase::loading) http::refuse(503, "the model is loading");
  if (route->path == kMetrics) {
    return exchange.respond_with_text(200, model_->render(metrics_),
                                      "text/plain; version=0.0.4; charset=utf-8");
  }
  if (phase != Phase::ready) http::refuse(503, "the server is shutting down");
  model_->answer(*route, exchange, *this);
}

// The path's route for the method, or else for another.
const Route* Server::find_route(const http::RequestHead& request) const {
  const Route* found = nullptr;
  for (const Route& route : routes_) {
    if (!matches(route.path, request.path)) continue;
    if (takes(route, request.method)) return &route;
    found = &route;
  }
  return found;
}

void Server::answer_health(HttpExchange& exchange) const {
  const Phase phase = phase_;
  std::string_view state = phase == Phase::loading ? "loading" : "draining";
  if (phase == Phase::ready) {
    state = model_->pass_time() > options_.stall_timeout ? "stalled" : "ok";
  }
  if (state == "ok" && exchange.path() == kPlainHealth) {
    return exchange.respond_with_text(200, "OK\n", "text/plain");
  }
  exchange.respond({{"status", state}}, state == "ok" ? 200 : 503);
}

Failure Server::current_failure() const {
  const bool cancelling = phase_ == Phase::cancelling;
  try {
    throw;
  } catch (const http::Refusal& refusal) {
    // Cancelling cuts short the requests that were still arriving.
    if (cancelling) return {503, "the server is shutting down"};
    return {refusal.status, refusal.what()};
  } catch (const Cancelled&) {
    if (!cancelling) return {kClientLeft, "the client closed its side of the connection"};
    return Failure::current();
  } catch (const std::exception&) {
    return Failure::current();
  }
}

// Nothing has been read, so the body is one that every dialect's clients understand.
http::Response Server::turn_away() {
  const RequestRecord record{.id = new_request_id(), .status = 429};
  Json body =
      openai_error_body({record.status, "the server has no room for another connection; try again soon"});
  body["type"] = "error";
  http::Response response = new_response(record.id);
  set_json(response, record.status, body);
  report(record);
  return response;
}

void Server::report(const RequestRecord& record) {
  metrics_.add(record);
  options_.log(record.log_line());
}

}  // namespace ratoon
