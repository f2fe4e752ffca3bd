#pragma once

#include <optional>

#include "http/connection.h"
#include "http/websocket.h"
#include "server/metrics.h"
#include "server/route.h"

namespace ratoon {

// Random letters and digits.
std::string new_request_id();
// With the id under each SDK's name for it.
http::Response new_response(const std::string& id);
// Also adds the headers that the status calls for.
void set_json(http::Response& response, int status, const Json& body);

// A connection's present request. The response's last bytes wait for finish(), so that a client that has them
// finds its request in the log and the metrics.
class HttpExchange final : public Exchange {
 public:
  explicit HttpExchange(http::Connection& connection);

  const std::string& id() const override { return record_.id; }
  std::string_view path() const override { return head().path; }
  std::string_view header(std::string_view name) const override { return head().header(name); }
  std::string_view body() const override { return body_ ? body_->bytes() : ""; }
  std::stop_token stop() const override { return connection_.stop(); }
  void reserve_memory(std::size_t bytes) override {
    if (body_) body_->reserve_memory(bytes);
  }
  void respond(const Json& body, int status) override;
  void send_event(std::string_view name, std::string_view data) override;
  void note_first_token() override;
  void note_usage(const Usage& usage) override { record_.usage = usage; }

  const http::RequestHead& head() const { return connection_.head(); }
  void read_body(http::BodyBudget& budget) { body_.emplace(connection_.read_body(budget)); }
  void add_headers(const http::Headers& headers);
  void respond_with_text(int status, std::string text, std::string_view content_type);
  // In place of a response. Throws http::Refusal unless the request asks for it.
  http::WebSocket upgrade(http::BodyBudget& budget);

  void note_route(const std::string& route) { record_.route = route; }
  // Of the request as it stands.
  const RequestRecord& record();
  void finish();

 private:
  double elapsed_seconds() const;

  http::Connection& connection_;
  http::Clock::time_point start_ = http::Clock::now();
  RequestRecord record_;
  std::optional<http::Body> body_;
  http::Response response_;
  bool streaming_ = false;
};

}  // namespace ratoon
