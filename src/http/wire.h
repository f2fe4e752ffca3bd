#pragma once

#include <functional>
#include <span>
#include <string>

#include "http/connection.h"

namespace ratoon::http {

// The bytes of a connection that has left HTTP. Another thread can wake its reader.
class Wire {
 public:
  struct Stopped {
    bool is_late = false;  // or else no more will come
  };

  explicit Wire(Connection& connection);

  // Sends what has been written, and waits for some bytes. Throws Stopped, or what `on_wake` does.
  std::size_t read(std::span<char> into, Clock::time_point deadline, const std::function<void()>& on_wake);
  void wake() const;

  void write(std::string_view bytes) { unsent_ += bytes; }
  void flush();

 private:
  Connection& connection_;
  Descriptor wake_;
  std::string unsent_;
  bool broken_ = false;
};

}  // namespace ratoon::http
