// Calling Ratoon without the GIL, and without a way for a Python program to crash it.
#pragma once

#include <unistd.h>

#include <chrono>
#include <memory>
#include <utility>

#include "bindings.h"
#include "core/error.h"
#include "ratoon/interrupt.h"

namespace ratoon::python {

// A signal handler has raised an exception, which Python still holds.
struct Signalled : std::exception {};

// Lets other Python threads run, and signal handlers too, whose exceptions interrupt the call.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { take_gil(); }

 private:
  void take_gil();
  void run_signal_handlers();

  PyThreadState* thread_;
  std::chrono::steady_clock::time_point due_;
  Interruptible interruptible_;
};

bool is_exiting();
// Whether this thread runs one from within a call, whose locks it still holds.
bool in_signal_handler();

// Something with threads, locks or a GPU behind it, none of which survives a fork.
template <class T>
class Held {
 public:
  explicit Held(std::unique_ptr<T> value) : value_(std::move(value)) {}
  explicit Held(T value) : Held(std::make_unique<T>(std::move(value))) {}
  Held(Held&&) noexcept = default;
  ~Held() { close(); }

  void close() {
    if (!value_) return;
    // At exit, a daemon thread may have been stopped while it had the model.
    if (process_ != getpid() || is_exiting()) {
      std::ignore = value_.release();
      return;
    }
    // A session waits for its model here, and the thread that has the model may be waiting for the GIL.
    std::unique_ptr<T> last = std::move(value_);
    const WithoutGil released;
    last.reset();
  }

  T& get() const {
    if (!value_) fail("the session is closed");
    if (in_signal_handler()) fail("a signal handler must not call Ratoon while it interrupts another call");
    if (process_ == getpid()) return *value_;
    fail<Error>("a model cannot be used in a process that was forked after it loaded; load it in this one");
  }

 private:
  std::unique_ptr<T> value_;
  pid_t process_ = getpid();
};

// Refuses a second call on something that serves one at a time. The GIL guards the flag.
class Exclusive {
 public:
  Exclusive(bool& busy, const char* what) : busy_(busy) {
    if (std::exchange(busy, true)) fail("{} serves one call at a time, and another is under way", what);
  }
  Exclusive(const Exclusive&) = delete;
  Exclusive& operator=(const Exclusive&) = delete;
  ~Exclusive() { busy_ = false; }

 private:
  bool& busy_;
};

}  // namespace ratoon::python
