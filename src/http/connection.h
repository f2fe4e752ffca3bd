#pragma once

#include <optional>
#include <stop_token>
#include <string>

#include "http/request_parser.h"
#include "http/socket.h"

namespace ratoon::http {

struct Timeouts {
  // For a request's head, from its first byte or from connecting.
  std::chrono::milliseconds header = std::chrono::seconds(10);
  // For a body to arrive, for a write to be taken, and for the next request to start.
  std::chrono::milliseconds client = std::chrono::seconds(30);
};

// A client's requests and their responses, one after another.
class Connection {
 public:
  Connection(const Socket& socket, Timeouts timeouts, std::stop_token stop)
      : socket_(socket), timeouts_(timeouts), stop_(std::move(stop)) {}

  // Is set when the client leaves, or the listener cancels.
  const std::stop_token& stop() const { return stop_; }

  // Waits for the first byte of another request. False if there will be none.
  bool await_request();
  char next_byte() const { return received_[0]; }  // of that request
  // These throw Refusal. A body that is left unread makes the response the connection's last.
  void read_head();
  Body read_body(BodyBudget& budget);  // decompressed
  const RequestHead& head() const { return parser_->head(); }

  // Each of these is one write, and is false if the client has gone or stopped reading.
  bool respond(const Response& response);
  bool begin_stream(const Response& response);  // whose body is the first piece
  bool continue_stream(std::string_view piece);
  bool end_stream();

  // Makes the response that has not yet begun the last.
  void close_after_response() { open_ = false; }

  // For another protocol, which a Wire carries. There are then no more responses or requests.
  void leave_http();
  const Timeouts& timeouts() const { return timeouts_; }

 private:
  friend class Wire;

  void receive(Clock::time_point deadline, std::string_view part, std::chrono::milliseconds limit);
  std::string response_head(const Response& response, std::string framing);
  std::string chunk(std::string_view piece) const;
  bool send(std::string_view bytes);

  const Socket& socket_;
  Timeouts timeouts_;
  std::stop_token stop_;
  std::string received_;  // and not yet parsed
  std::optional<RequestParser> parser_;
  Clock::time_point head_deadline_;
  bool open_ = true;  // to further requests
  bool broken_ = false;
  bool is_http_ = true;
};

}  // namespace ratoon::http
