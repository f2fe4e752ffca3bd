#include "http/connection.h"

namespace ratoon::http {

bool Connection::await_request() {
  if (!open_ || broken_) return false;
  const bool is_first = !parser_;
  const Clock::time_point deadline = Clock::now() + (is_first ? timeouts_.header : timeouts_.client);
  // Some clients follow a body with an empty line.
  while (received_.erase(0, received_.find_first_not_of("\r\n")).empty()) {
    if (socket_.receive(received_, deadline) != Socket::Received::some) return false;
  }
  head_deadline_ = is_first ? deadline : Clock::now() + timeouts_.header;
  parser_.emplace();
  return true;
}

void Connection::read_head() {
  while (true) {
    received_.erase(0, parser_->take_head(received_));
    if (parser_->has_head()) return;
    receive(head_deadline_, "headers", timeouts_.header);
  }
}

Body Connection::read_body(BodyBudget& budget) {
  Body body(budget);
  if (parser_->is_done()) return body;
  budget.check(head().content_length.value_or(0));
  const Coding coding = parse_coding(head().header("content-encoding"));
  if (!head().is_http_1_0 && lower_case(head().header("expect")) == "100-continue") {
    send("HTTP/1.1 100 Continue\r\n\r\n");
  }

  const Clock::time_point deadline = Clock::now() + timeouts_.client;
  while (true) {
    received_.erase(0, parser_->take_body(received_, body));
    if (parser_->is_done()) break;
    receive(deadline, "body", timeouts_.client);
  }
  if (coding == Coding::identity) return body;
  Body decompressed(budget);
  decompress(coding, body.bytes(), decompressed);
  return decompressed;
}

bool Connection::respond(const Response& response) {
  if (!is_http_) return false;
  const bool has_length = response.status != 204;
  std::string bytes =
      response_head(response, has_length ? fmt::format("Content-Length: {}\r\n", response.body.size()) : "");
  if (head().method != "HEAD") bytes += response.body;
  return send(bytes);
}

// HTTP/1.0 has no chunks: its stream ends when the connection does.
bool Connection::begin_stream(const Response& response) {
  return send(response_head(response, head().is_http_1_0 ? "" : "Transfer-Encoding: chunked\r\n") +
              chunk(response.body));
}

bool Connection::continue_stream(std::string_view piece) { return send(chunk(piece)); }

bool Connection::end_stream() { return send(head().is_http_1_0 ? "" : "0\r\n\r\n"); }

void Connection::leave_http() {
  open_ = is_http_ = false;
  socket_.probe_when_idle();
}

void Connection::receive(Clock::time_point deadline, std::string_view part, std::chrono::milliseconds limit) {
  switch (socket_.receive(received_, deadline)) {
    case Socket::Received::some: return;
    case Socket::Received::end: refuse(400, "the request ended within its {}", part);
    case Socket::Received::late:
      refuse(408, "the request's {} must arrive within {} s", part,
             std::chrono::duration<double>(limit).count());
  }
}

std::string Connection::response_head(const Response& response, std::string framing) {
  open_ = open_ && head().keep_alive && parser_->is_done();
  if (!open_) framing += "Connection: close\r\n";
  return response.head(framing);
}

std::string Connection::chunk(std::string_view piece) const {
  if (piece.empty() || head().is_http_1_0) return std::string(piece);
  return fmt::format("{:x}\r\n{}\r\n", piece.size(), piece);
}

bool Connection::send(std::string_view bytes) {
  if (!broken_ && !socket_.send(bytes, Clock::now() + timeouts_.client)) {
    broken_ = true;
    socket_.abandon();
  }
  return !broken_;
}

}  // namespace ratoon::http
