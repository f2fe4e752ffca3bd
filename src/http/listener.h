#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <thread>

#include "http/connection.h"

namespace ratoon::http {

struct ListenerOptions {
  int max_connections = 512;
  Timeouts timeouts;
  // Reads a request that has begun to arrive, and answers it. Runs on the connection's own thread.
  std::function<void(Connection&)> handle;
  // The answer to a client for which there is no room.
  std::function<Response()> turn_away;
};

// Gives each client a thread. One more thread accepts them, notices when they leave, and closes their
// sockets.
class Listener {
 public:
  Listener(ListeningSocket socket, ListenerOptions options);
  // Cancels, and waits for every thread.
  ~Listener();

  // Soon sets the stop token of every open connection, and ends its reading. It can still be answered.
  void cancel();

 private:
  struct Client {
    explicit Client(Socket socket) : socket(std::move(socket)) {}

    Socket socket;
    std::stop_source stop;
    std::atomic<bool> done = false;
    std::jthread thread;
  };
  // Closing a socket with unread bytes resets it, and the client would lose its response. So what the client
  // still sends is thrown away, until it closes its end.
  struct Parting {
    Socket socket;
    Clock::time_point deadline;
  };

  void run();
  int patience_ms() const;
  void accept();
  void admit(Socket socket);
  void serve(Client& client);
  void turn_away(Socket socket);
  Socket release(int descriptor);  // and join its thread
  void on_event(int descriptor);
  void on_wake();
  void part(Socket socket);
  void watch(const Descriptor& descriptor, unsigned events);
  void wake();

  ListeningSocket socket_;
  ListenerOptions options_;
  Descriptor epoll_, wake_;
  std::atomic<bool> cancelling_ = false, ending_ = false;

  // The listener's thread alone uses these.
  std::map<int, Client> clients_;  // by descriptor
  std::list<Parting> parting_;     // oldest first
  std::optional<Clock::time_point> paused_until_;

  std::thread thread_;
};

}  // namespace ratoon::http
