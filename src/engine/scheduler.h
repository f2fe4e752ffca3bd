#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "engine/job.h"
#include "engine/scheduler_status.h"

namespace ratoon {

// The thread that owns an engine, and packs the work of many requests into its passes.
//
// Requests start in order, each when the cache can hold it beside those that run. A pass has a token of every
// stream, then one chunk of prompt tokens. If streams outgrow the cache, the youngest is suspended: its
// tokens go to the prefix tree, and it waits at the head of the queue. So the oldest always finishes.
class Scheduler {
 public:
  Scheduler(const Architecture& architecture, const Weights& weights, const EngineOptions& engine,
            SchedulerOptions options);
  // Waits for the present pass, and cancels what is left.
  ~Scheduler();

  // Any thread may call these, and none waits for a pass.
  // Throws CapacityError if the queue is full, and DeviceError after a fatal one.
  void submit(std::shared_ptr<Job> job);
  SchedulerStatus status() const;
  const EngineStatus& engine_status() const { return loaded_; }  // as it was loaded
  const PassLimits& limits() const { return engine_.limits(); }
  int max_context() const { return engine_.max_context(); }
  bool has_draft_head() const { return engine_.has_draft_head(); }

 private:
  using Clock = std::chrono::steady_clock;
  using Jobs = std::vector<std::shared_ptr<Job>>;

  struct Waiting {
    std::shared_ptr<Job> job;
    std::optional<Clock::time_point> deadline;  // none once it has run
  };

  void serve();
  // Takes the new jobs, waiting if there is nothing to do. Returns false to stop.
  bool exchange();
  void drop_cancelled();
  void admit();
  void turn_away();
  bool all_fit();
  void run_pass();
  // Returns the jobs that added to the pass.
  Jobs fill(Round& round);
  void suspend_youngest();
  // What a job throws ends that job alone, unless the device has failed.
  void attempt(const std::shared_ptr<Job>& job, const std::function<void()>& step);
  void finish(Job& job, const std::exception_ptr& error = nullptr);
  void end_all(const std::exception_ptr& error);
  void publish();

  SchedulerOptions options_;
  Engine engine_;
  EngineStatus loaded_;
  RowPool parked_;
  PrefixTree tree_;
  Jobs running_;  // the oldest first
  std::deque<Waiting> waiting_;
  bool blocked_ = false;  // the first of those did not fit, and nothing has been freed or read since
  SchedulerStatus counts_;

  mutable std::mutex mutex_;  // guards the rest
  std::condition_variable wake_;
  std::vector<Waiting> arrived_;
  SchedulerStatus published_;
  std::optional<Clock::time_point> busy_since_;
  std::exception_ptr closed_;  // why no more jobs are taken

  std::thread thread_;
};

}  // namespace ratoon
