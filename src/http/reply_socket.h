#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "http/wire.h"

namespace ratoon::http {

// One peer of a ZeroMQ REP socket, in ZMTP 3 without encryption. libzmq could not share the server's port and
// its limits, and it holds any number of a peer's frames in memory before it shows the first.
class ReplySocket {
 public:
  // The connection cannot go on.
  class Broken : public Error {
   public:
    using Error::Error;
  };

  // No HTTP request starts as ZMTP does.
  static bool is_wanted(const Connection& connection) { return connection.next_byte() == '\xFF'; }

  // Takes the connection over. A message is limited as a body is.
  ReplySocket(Connection& connection, BodyBudget& budget);

  // A request, which lasts until the next. Nothing once the peer has gone, after `stop`, or if none has begun
  // by `idle_until`. Throws Refusal for one that is too large or has several frames, which must be answered
  // like any other; or else Broken.
  std::optional<std::string_view> receive(Clock::time_point idle_until);
  void send(std::string_view reply);
  // When the last request began to arrive.
  Clock::time_point start() const { return start_; }

  // From any thread.
  void stop() const { wire_.wake(); }

 private:
  struct Frame {
    bool is_command, has_more;
    std::uint64_t size;
  };

  void greet();
  void idle();
  std::string_view read_request();
  Frame read_frame();
  std::string read_bytes(std::size_t count);
  std::string read_command(const Frame& frame);
  void write_frame(int flags, std::string_view bytes);

  Wire wire_;
  BodyBudget& budget_;
  Timeouts timeouts_;
  bool greeted_ = false, is_idle_ = false;
  Clock::time_point idle_until_, start_, deadline_;
  std::vector<std::string> envelope_;  // the frames that take a reply back to its sender
  std::optional<Body> body_;
};

}  // namespace ratoon::http
