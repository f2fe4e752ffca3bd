#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace ratoon::http {

using Clock = std::chrono::steady_clock;

// Owns a file descriptor, unless it is negative.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_;
};

// One end of a TCP connection, which never blocks past a deadline.
class Socket : public Descriptor {
 public:
  enum class Received { some, end, late };

  explicit Socket(Descriptor descriptor);

  // Appends to `bytes`.
  Received receive(std::string& bytes, Clock::time_point deadline) const;
  // Throws away some of what has arrived. False if no more will.
  bool discard() const;
  // False if the peer has gone, or did not take it all in time.
  bool send(std::string_view bytes, Clock::time_point deadline) const;

  // Ends the connection two minutes after its peer has vanished without closing it.
  void probe_when_idle() const;
  void stop_receiving() const;
  void stop_sending() const;
  // Makes closing reset the connection, and so give up what is still unsent.
  void abandon() const;
};

class ListeningSocket : public Descriptor {
 public:
  // `host` is a name or an address. Port 0 takes a free one.
  ListeningSocket(const std::string& host, int port);

  int port() const { return port_; }
  bool is_loopback() const { return is_loopback_; }

  // Nothing, with errno set, if no client waits or there is no descriptor for it.
  std::optional<Socket> accept() const;

 private:
  int port_ = 0;
  bool is_loopback_ = false;
};

}  // namespace ratoon::http
