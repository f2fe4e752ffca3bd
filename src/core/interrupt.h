#pragma once

#include <chrono>
#include <mutex>

#include "ratoon/interrupt.h"

namespace ratoon {

// How long a wait may go without a check.
constexpr std::chrono::milliseconds kInterruptibleWait{50};

// A place where the caller's Interruptible may throw anything.
void check_interrupt();

template <class TimedMutex>
std::unique_lock<TimedMutex> wait_for_turn(TimedMutex& mutex) {
  std::unique_lock lock(mutex, std::defer_lock);
  while (!lock.try_lock_for(kInterruptibleWait)) check_interrupt();
  return lock;
}

}  // namespace ratoon
