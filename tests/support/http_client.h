#pragma once

#include <arpa/inet.h>
#include <fmt/core.h>
#include <sys/socket.h>

#include <stdexcept>
#include <string>
#include <thread>

#include "http/socket.h"

namespace ratoon::test {

// Only a failing test waits so long.
constexpr std::chrono::seconds kPatience(30);

// Whether the condition comes to hold.
template <class Condition>
bool eventually(const Condition& condition) {
  for (const auto deadline = http::Clock::now() + kPatience; !condition();) {
    if (http::Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

// Speaks to a port on loopback, byte for byte.
class HttpClient {
 public:
  HttpClient() : socket_(http::Descriptor(socket(AF_INET, SOCK_STREAM, 0))) {}
  explicit HttpClient(int port) : HttpClient() { connect(port); }

  void connect(int port) const {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    if (::connect(socket_.number(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
      throw std::runtime_error("cannot connect");
    }
  }

  bool send(std::string_view bytes) const { return socket_.send(bytes, http::Clock::now() + kPatience); }

  bool hears_within(std::chrono::milliseconds patience) {
    return socket_.receive(received_, http::Clock::now() + patience) != http::Socket::Received::late;
  }

  // Up to and with `end`, or all that there is if the server closes first.
  std::string read_through(std::string_view end) {
    while (received_.find(end) == std::string::npos && receive()) {
    }
    const std::size_t found = received_.find(end);
    std::string text = received_.substr(0, found == std::string::npos ? found : found + end.size());
    received_.erase(0, text.size());
    return text;
  }

  std::string read_all() {
    while (receive()) {
    }
    return std::exchange(received_, "");
  }

 private:
  bool receive() {
    const auto received = socket_.receive(received_, http::Clock::now() + kPatience);
    if (received == http::Socket::Received::late) throw std::runtime_error("the server is silent");
    return received == http::Socket::Received::some;
  }

  http::Socket socket_;
  std::string received_;
};

// The last request of a connection.
inline std::string http_request(std::string_view line, std::string_view body = "",
                                std::string_view headers = "") {
  return fmt::format("{} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}", line, body.size(),
                     headers, body);
}

// The whole response.
inline std::string ask(int port, std::string_view request) {
  HttpClient client(port);
  if (!client.send(request)) return "the request was cut off";
  return client.read_all();
}

}  // namespace ratoon::test
