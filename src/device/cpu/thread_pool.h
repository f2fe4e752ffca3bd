#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace ratoon::cpu {

// Threads that take tasks as they come free. The caller is one of them, and waits for tasks rather than for
// threads, so a thread that the system has not scheduled holds nothing up.
class ThreadPool {
 public:
  using Task = std::function<void(int index, int thread)>;

  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop(); }

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  // Starts the tasks in order, and once all have ended rethrows the exception of the earliest that threw.
  void run(int count, const Task& task);

  // Has sleepers spin for a moment, as before a `run` that is coming. Any thread may call it.
  void wake();

 private:
  void serve(int thread);
  void take_tasks(int thread);
  void stop();

  const Task* task_ = nullptr;
  int count_ = 0;
  alignas(64) std::atomic<int> unclaimed_ = 0;
  alignas(64) std::atomic<int> unfinished_ = 0;

  // Threads sleep until this changes. A condition variable would wake them one after another, for its lock.
  alignas(64) std::atomic<int> calls_ = 0;
  std::atomic<bool> stopping_ = false;

  std::mutex mutex_;
  std::exception_ptr error_;
  int failed_task_ = 0;
  std::vector<std::thread> workers_;
};

}  // namespace ratoon::cpu
