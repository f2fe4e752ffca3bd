#include "device/cpu/thread_pool.h"

#include <chrono>
#include <system_error>
#include <utility>

#include "core/error.h"
#include "core/interrupt.h"

namespace ratoon::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// Most waits within a pass are shorter than a system call, so only longer ones offer the core to others.
template <class Condition>
void spin_until(Condition ready, Clock::time_point deadline = Clock::time_point::max()) {
  constexpr int kPauses = 256;
  for (int turn = 0; turn < kPauses && !ready(); ++turn) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  while (!ready() && Clock::now() < deadline) std::this_thread::yield();
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail<DeviceError>("cpu: cannot start {} threads: {}", threads, error.what());
  }
}

void ThreadPool::wake() {
  ++calls_;
  calls_.notify_all();
}

void ThreadPool::stop() {
  stopping_ = true;
  wake();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int count, const Task& task) {
  // A pass can take minutes here, so it is interrupted between its operations.
  check_interrupt();
  if (count <= 1 || workers_.empty()) {
    for (int i = 0; i < count; ++i) task(i, 0);
    return;
  }
  task_ = &task;
  count_ = count;
  unfinished_ = count;
  unclaimed_ = count;
  wake();
  take_tasks(0);
  spin_until([this] { return unfinished_ == 0; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::take_tasks(int thread) {
  for (int left = unclaimed_; left > 0; left = unclaimed_) {
    // Only a claim makes task_ and count_ safe to read: `run` cannot return before that task ends.
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    const int index = count_ - left;
    try {
      (*task_)(index, thread);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (!error_ || index < failed_task_) {
        error_ = std::current_exception();
        failed_task_ = index;
      }
    }
    --unfinished_;
  }
}

void ThreadPool::serve(int thread) {
  while (true) {
    // Within a pass the next operation comes sooner than a sleeping thread would wake.
    spin_until([this] { return unclaimed_ > 0; }, Clock::now() + std::chrono::microseconds(300));
    const int calls = calls_;
    if (stopping_) return;
    if (unclaimed_ == 0) calls_.wait(calls);
    take_tasks(thread);
  }
}

}  // namespace ratoon::cpu
