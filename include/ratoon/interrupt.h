#pragma once

#include <functional>

namespace ratoon {

/// While one lives, Ratoon's calls on its thread call `check` often, and `check` can end a call by throwing
/// a type of your own. That covers downloading, loading, waiting for a turn and computing. Engines stay
/// usable, and a session keeps the tokens that it has read or yielded. `check` must be cheap, and must not
/// use Ratoon.
///
///     const Interruptible scope([&] { if (stop.stop_requested()) throw Stopped(); });
///     auto decision = engine.decide(workflow, request);
class Interruptible {
 public:
  /// Replaces the check of an enclosing scope. An empty one lets nothing interrupt.
  explicit Interruptible(std::function<void()> check);
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  std::function<void()> check_;
  const std::function<void()>* outer_;
};

}  // namespace ratoon
