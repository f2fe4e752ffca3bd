#include "calls.h"

namespace ratoon::python {
namespace {

// Taking the GIL from a busy thread costs 5 ms, so short calls never do.
constexpr std::chrono::milliseconds kSignalInterval{100};

thread_local bool handling_signals = false;

}  // namespace

bool is_exiting() {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsFinalizing() != 0;
#else
  return _Py_IsFinalizing() != 0;
#endif
}

bool in_signal_handler() { return handling_signals; }

WithoutGil::WithoutGil()
    : thread_(PyEval_SaveThread()),
      due_(std::chrono::steady_clock::now() + kSignalInterval),
      interruptible_([this] { run_signal_handlers(); }) {}

void WithoutGil::take_gil() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // Python is exiting, and ends a daemon thread by unwinding it. Through a destructor that would abort.
    while (true) pause();
  }
}

void WithoutGil::run_signal_handlers() {
  if (std::chrono::steady_clock::now() < due_) return;
  take_gil();
  const bool outer = std::exchange(handling_signals, true);
  const bool raised = PyErr_CheckSignals() != 0;
  handling_signals = outer;
  thread_ = PyEval_SaveThread();
  due_ = std::chrono::steady_clock::now() + kSignalInterval;
  if (raised) throw Signalled();
}

}  // namespace ratoon::python
