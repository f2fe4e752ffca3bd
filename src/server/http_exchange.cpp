#include "server/http_exchange.h"

#include <mutex>
#include <random>

namespace ratoon {

std::string new_request_id() {
  static std::mutex mutex;
  static std::mt19937_64 random = [] {
    std::random_device device;
    std::seed_seq seed{device(), device(), device(), device()};
    return std::mt19937_64(seed);
  }();
  const std::lock_guard lock(mutex);
  return fmt::format("{:016x}{:08x}", random(), random() >> 32);
}

http::Response new_response(const std::string& id) {
  return {.headers = {{"x-request-id", id}, {"request-id", id}, {"x-typesafe-request-id", id}}};
}

void set_json(http::Response& response, int status, const Json& body) {
  response.status = status;
  // An error may quote bytes that are not UTF-8.
  response.body = body.dump(-1, ' ', false, Json::error_handler_t::replace);
  response.set("Content-Type", "application/json");
  if (status == 401) response.set("WWW-Authenticate", "Bearer");
  if (status == 429 || status == 503) response.set("Retry-After", "1");
}

HttpExchange::HttpExchange(http::Connection& connection)
    : connection_(connection), record_{.id = new_request_id()}, response_(new_response(record_.id)) {}

// Of a stream that has begun, this changes only the record.
void HttpExchange::respond(const Json& body, int status) { set_json(response_, status, body); }

void HttpExchange::respond_with_text(int status, std::string text, std::string_view content_type) {
  response_.status = status;
  response_.body = std::move(text);
  response_.set("Content-Type", content_type);
}

http::WebSocket HttpExchange::upgrade(http::BodyBudget& budget) {
  const http::Headers headers = response_.headers;
  // These are for a refusal, which also replaces the status.
  add_headers({{"Upgrade", "websocket"}, {"Sec-WebSocket-Version", "13"}});
  response_.status = 101;
  return {connection_, headers, budget};
}

void HttpExchange::send_event(std::string_view name, std::string_view data) {
  std::string event = name.empty() ? "" : fmt::format("event: {}\n", name);
  event.append("data: ").append(data).append("\n\n");
  if (std::exchange(streaming_, true)) {
    if (!connection_.continue_stream(event)) throw Cancelled();
    return;
  }
  // The second keeps nginx from holding events back.
  add_headers({{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}});
  respond_with_text(200, std::move(event), "text/event-stream; charset=utf-8");
  if (!connection_.begin_stream(response_)) throw Cancelled();
}

void HttpExchange::note_first_token() {
  if (!record_.first_token_seconds) record_.first_token_seconds = elapsed_seconds();
}

void HttpExchange::add_headers(const http::Headers& headers) {
  for (const auto& [name, value] : headers) response_.set(name, value);
}

const RequestRecord& HttpExchange::record() {
  record_.method = head().method;
  record_.path = head().path;
  record_.status = response_.status;
  record_.seconds = elapsed_seconds();
  return record_;
}

void HttpExchange::finish() {
  body_.reset();
  if (streaming_) {
    connection_.end_stream();
  } else {
    response_.set("Server-Timing", fmt::format("total;dur={:.1f}", 1000 * record_.seconds));
    connection_.respond(response_);
  }
}

double HttpExchange::elapsed_seconds() const {
  return std::chrono::duration<double>(http::Clock::now() - start_).count();
}

}  // namespace ratoon
