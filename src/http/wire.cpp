#include "http/wire.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <limits>

namespace ratoon::http {

Wire::Wire(Connection& connection) : connection_(connection), wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (wake_.number() < 0) refuse(429, "the server has no room for another connection; try again soon");
}

std::size_t Wire::read(std::span<char> into, Clock::time_point deadline,
                       const std::function<void()>& on_wake) {
  if (std::string& early = connection_.received_; !early.empty()) {
    const std::size_t count = early.copy(into.data(), into.size());
    early.erase(0, count);
    return count;
  }
  const int socket = connection_.socket_.number();
  while (true) {
    flush();
    if (broken_) throw Stopped{};
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    if (left <= 0) throw Stopped{.is_late = true};
    std::array<pollfd, 2> watched{{{wake_.number(), POLLIN}, {socket, POLLIN}}};
    const int patience = std::min<std::int64_t>(left, std::numeric_limits<int>::max());
    if (poll(watched.data(), watched.size(), patience) <= 0) continue;
    if (eventfd_t wakes = 0; watched[0].revents != 0 && eventfd_read(wake_.number(), &wakes) == 0) {
      on_wake();
      continue;
    }
    const ssize_t count = recv(socket, into.data(), into.size(), MSG_DONTWAIT);
    if (count > 0) return count;
    if (count == 0 || (errno != EAGAIN && errno != EINTR)) throw Stopped{};
  }
}

void Wire::wake() const { eventfd_write(wake_.number(), 1); }

void Wire::flush() {
  if (unsent_.empty()) return;
  broken_ = !connection_.send(unsent_);
  unsent_.clear();
}

}  // namespace ratoon::http
