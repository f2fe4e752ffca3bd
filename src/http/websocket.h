#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "http/connection.h"

namespace ratoon::http {

// The server's end of a WebSocket that carries binary messages. It stays on its connection's thread, and may
// be idle for any time.
class WebSocket {
 public:
  enum class Close : std::uint16_t { going_away = 1001, error = 1011 };

  struct Message {
    std::string_view bytes;
    std::shared_ptr<const void> keeper;  // of the bytes; only the socket's thread may copy or drop it
    Clock::time_point start;
  };

  // Takes the connection over, answering its request with `headers` too. Throws Refusal, with nothing sent,
  // if that is no handshake. A message is limited as a body is.
  WebSocket(Connection& connection, const Headers& headers, BodyBudget& budget);
  ~WebSocket();

  // Answers pings while it waits, and calls `on_wake` after each wake(). That may send, or throw. Gives
  // nothing once the client has gone, or the listener cancels. Throws Refusal for a message that is text, too
  // large or too slow. After any exception, the socket can only be sent to and closed.
  std::optional<Message> receive(const std::function<void()>& on_wake);
  // From any thread.
  void wake();

  // If the client has gone or stopped reading, the next receive() says so.
  void send(std::string_view bytes);
  // Sends the words first, as a text message. They must be UTF-8.
  void close(Close code, std::string_view words);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace ratoon::http
