#include "http/listener.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>
#include <system_error>

namespace ratoon::http {
namespace {

constexpr std::size_t kMaxParting = 256;
constexpr std::chrono::milliseconds kAcceptPause(50);

Descriptor checked(int number) {
  if (number < 0) fail<Error>("cannot watch connections: {}", std::generic_category().message(errno));
  return Descriptor(number);
}

}  // namespace

Listener::Listener(ListeningSocket socket, ListenerOptions options)
    : socket_(std::move(socket)),
      options_(std::move(options)),
      epoll_(checked(epoll_create1(EPOLL_CLOEXEC))),
      wake_(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) {
  watch(socket_, EPOLLIN);
  watch(wake_, EPOLLIN);
  thread_ = std::thread([this] { run(); });
}

Listener::~Listener() {
  ending_ = true;
  cancel();
  thread_.join();
}

void Listener::cancel() {
  cancelling_ = true;
  wake();
}

void Listener::run() {
  std::array<epoll_event, 64> events;
  while (!ending_ || !clients_.empty()) {
    const int count = epoll_wait(epoll_.number(), events.data(), events.size(), patience_ms());
    try {
      // Accepting comes last, so that no event is taken for that of a new client with the same descriptor.
      bool knocked = false;
      for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
        if (event.data.fd == socket_.number()) knocked = true;
        on_event(event.data.fd);
      }
      const Clock::time_point now = Clock::now();
      while (!parting_.empty() && parting_.front().deadline <= now) parting_.pop_front();
      if (paused_until_ && *paused_until_ <= now) {
        paused_until_.reset();
        watch(socket_, EPOLLIN);
      }
      if (knocked) accept();
    } catch (const std::bad_alloc&) {
      wake();  // the client in hand is lost, and the others are looked at again
    }
  }
}

int Listener::patience_ms() const {
  if (paused_until_) return kAcceptPause.count();
  if (parting_.empty()) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(parting_.front().deadline - Clock::now());
  return std::max(static_cast<int>(left.count()), 0);
}

void Listener::accept() {
  std::optional<Socket> socket = socket_.accept();
  if (!socket) {
    if (errno == EAGAIN || errno == ECONNABORTED) return;
    // Out of descriptors or memory. The client stays in the backlog, and would wake us without end.
    watch(socket_, 0);
    paused_until_ = Clock::now() + kAcceptPause;
  } else if (std::cmp_greater_equal(clients_.size(), options_.max_connections)) {
    turn_away(std::move(*socket));
  } else if (!ending_) {
    admit(std::move(*socket));
  }
}

void Listener::admit(Socket socket) {
  const int descriptor = socket.number();
  Client& client = clients_.try_emplace(descriptor, std::move(socket)).first->second;
  watch(client.socket, EPOLLRDHUP | EPOLLONESHOT);
  try {
    client.thread = std::jthread([this, &client] { serve(client); });
  } catch (const std::exception&) {
    turn_away(release(descriptor));
  }
}

void Listener::serve(Client& client) {
  try {
    Connection connection(client.socket, options_.timeouts, client.stop.get_token());
    while (connection.await_request()) options_.handle(connection);
  } catch (const std::exception&) {
    client.socket.abandon();
  }
  client.done = true;
  wake();
}

void Listener::turn_away(Socket socket) {
  const Response response = options_.turn_away();
  const std::string framing =
      fmt::format("Content-Length: {}\r\nConnection: close\r\n", response.body.size());
  socket.send(response.head(framing) + response.body, Clock::now());
  part(std::move(socket));
}

Socket Listener::release(int descriptor) { return std::move(clients_.extract(descriptor).mapped().socket); }

void Listener::on_event(int descriptor) {
  if (descriptor == wake_.number()) return on_wake();
  if (const auto client = clients_.find(descriptor); client != clients_.end()) {
    client->second.stop.request_stop();
    return;
  }
  parting_.remove_if([&](const Parting& parting) {
    return parting.socket.number() == descriptor && !parting.socket.discard();
  });
}

void Listener::on_wake() {
  eventfd_t count = 0;
  eventfd_read(wake_.number(), &count);
  const bool cancelling = cancelling_.exchange(false);
  for (auto next = clients_.begin(); next != clients_.end();) {
    auto& [descriptor, client] = *next++;
    if (client.done) {
      part(release(descriptor));
    } else if (cancelling) {
      client.stop.request_stop();
      client.socket.stop_receiving();
    }
  }
}

void Listener::part(Socket socket) {
  socket.stop_sending();
  watch(socket, EPOLLIN);
  if (parting_.size() == kMaxParting) parting_.pop_front();
  parting_.push_back({std::move(socket), Clock::now() + options_.timeouts.client});
}

void Listener::watch(const Descriptor& descriptor, unsigned events) {
  epoll_event event{.events = events, .data = {.fd = descriptor.number()}};
  if (epoll_ctl(epoll_.number(), EPOLL_CTL_ADD, descriptor.number(), &event) != 0) {
    epoll_ctl(epoll_.number(), EPOLL_CTL_MOD, descriptor.number(), &event);
  }
}

void Listener::wake() { eventfd_write(wake_.number(), 1); }

}  // namespace ratoon::http
