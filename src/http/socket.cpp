#include "http/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>
#include <system_error>

#include "core/error.h"

namespace ratoon::http {
namespace {

constexpr int kOn = 1;
constexpr int kOff = 0;
// Left to itself the kernel would queue megabytes, and so hide for long that a client has stopped reading.
constexpr int kMaxUnsent = 64 << 10;

using Piece = std::array<char, 64 << 10>;

template <class T>
void set_option(const Descriptor& socket, int level, int name, const T& value) {
  setsockopt(socket.number(), level, name, &value, sizeof value);
}

bool should_retry() { return errno == EAGAIN || errno == EINTR; }

bool wait_for(const Descriptor& socket, short event, Clock::time_point deadline) {
  for (pollfd watched{socket.number(), event};;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    if (left <= 0) return false;
    if (poll(&watched, 1, static_cast<int>(left)) > 0) return true;
  }
}

Descriptor listen_on(const std::string& host, int port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    fail(R"(cannot listen on "{}": {})", host, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  // Of a name's addresses, every client can reach the IPv4 one.
  const addrinfo* address = found;
  while (address != nullptr && address->ai_family != AF_INET) address = address->ai_next;
  if (address == nullptr) address = found;

  Descriptor listening(socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (listening.number() >= 0) {
    set_option(listening, SOL_SOCKET, SO_REUSEADDR, kOn);
    if (address->ai_family == AF_INET6) set_option(listening, IPPROTO_IPV6, IPV6_V6ONLY, kOff);
    if (bind(listening.number(), address->ai_addr, address->ai_addrlen) == 0 &&
        listen(listening.number(), SOMAXCONN) == 0) {
      return listening;
    }
  }
  fail<Error>("cannot listen on port {} of {}: {}", port, host, std::generic_category().message(errno));
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Socket::Socket(Descriptor descriptor) : Descriptor(std::move(descriptor)) {
  set_option(*this, IPPROTO_TCP, TCP_NODELAY, kOn);
  set_option(*this, IPPROTO_TCP, TCP_NOTSENT_LOWAT, kMaxUnsent);
}

Socket::Received Socket::receive(std::string& bytes, Clock::time_point deadline) const {
  for (Piece piece; wait_for(*this, POLLIN, deadline);) {
    const ssize_t count = recv(number(), piece.data(), piece.size(), MSG_DONTWAIT);
    if (count < 0 && should_retry()) continue;
    if (count <= 0) return Received::end;
    bytes.append(piece.data(), count);
    return Received::some;
  }
  return Received::late;
}

bool Socket::discard() const {
  Piece piece;
  const ssize_t count = recv(number(), piece.data(), piece.size(), MSG_DONTWAIT);
  return count > 0 || (count < 0 && should_retry());
}

bool Socket::send(std::string_view bytes, Clock::time_point deadline) const {
  while (!bytes.empty()) {
    const ssize_t count = ::send(number(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (!should_retry() || !wait_for(*this, POLLOUT, deadline)) {
      return false;
    }
  }
  return true;
}

void Socket::probe_when_idle() const {
  constexpr int kIdleSeconds = 60, kProbes = 6, kSecondsApart = 10;
  set_option(*this, SOL_SOCKET, SO_KEEPALIVE, kOn);
  set_option(*this, IPPROTO_TCP, TCP_KEEPIDLE, kIdleSeconds);
  set_option(*this, IPPROTO_TCP, TCP_KEEPCNT, kProbes);
  set_option(*this, IPPROTO_TCP, TCP_KEEPINTVL, kSecondsApart);
}

void Socket::stop_receiving() const { shutdown(number(), SHUT_RD); }
void Socket::stop_sending() const { shutdown(number(), SHUT_WR); }

void Socket::abandon() const {
  set_option(*this, SOL_SOCKET, SO_LINGER, linger{.l_onoff = kOn, .l_linger = 0});
  stop_receiving();
}

ListeningSocket::ListeningSocket(const std::string& host, int port) : Descriptor(listen_on(host, port)) {
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
  } address{};
  socklen_t size = sizeof address;
  getsockname(number(), &address.any, &size);
  if (address.any.sa_family == AF_INET) {
    port_ = ntohs(address.v4.sin_port);
    is_loopback_ = ntohl(address.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  } else {
    port_ = ntohs(address.v6.sin6_port);
    is_loopback_ = IN6_IS_ADDR_LOOPBACK(&address.v6.sin6_addr);
  }
}

std::optional<Socket> ListeningSocket::accept() const {
  const int accepted = accept4(number(), nullptr, nullptr, SOCK_CLOEXEC);
  if (accepted < 0) return std::nullopt;
  return Socket(Descriptor(accepted));
}

}  // namespace ratoon::http
