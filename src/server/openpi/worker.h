#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace ratoon::openpi {

// A thread that runs one task at a time. It lasts, since a new thread's first call to a GPU is slow.
class Worker {
 public:
  // The last task must have begun. None may throw.
  void start(std::function<void()> task) {
    {
      const std::lock_guard lock(mutex_);
      task_ = std::move(task);
    }
    given_.notify_one();
  }

 private:
  void run(const std::stop_token& stop) {
    for (std::unique_lock lock(mutex_); given_.wait(lock, stop, [this] { return task_ != nullptr; });) {
      std::function<void()> task = std::exchange(task_, nullptr);
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any given_;
  std::function<void()> task_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace ratoon::openpi
