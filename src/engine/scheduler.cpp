#include "engine/scheduler.h"

#include <algorithm>

#include "core/error.h"

namespace ratoon {
namespace {

// The share of a chunk that shorter prompts leave to the oldest one.
constexpr double kOldestShare = 0.25;
// Free rows for each stream, in which it can grow as one run.
constexpr int kGrowingRoom = 512;

std::optional<StatePlaces> places_of(Engine& engine, RowPool& parked) {
  if (engine.states() == nullptr) return {};
  return StatePlaces{*engine.states(), parked, [&engine](int from, int to) { engine.copy_state(from, to); }};
}

template <class E, class... Args>
std::exception_ptr error_of(fmt::format_string<Args...> message, Args&&... args) {
  return std::make_exception_ptr(E(fmt::format(message, std::forward<Args>(args)...)));
}

std::exception_ptr queue_full(const SchedulerOptions& options) {
  return error_of<CapacityError>("the server is busy: its queue of {} requests is full", options.max_queue);
}

std::exception_ptr cancellation() { return std::make_exception_ptr(Cancelled()); }

}  // namespace

Scheduler::Scheduler(const Architecture& architecture, const Weights& weights, const EngineOptions& engine,
                     SchedulerOptions options)
    : options_(std::move(options)),
      engine_(architecture, weights, engine, Engine::Drafts::yes,
              SharedCache{options_.cache_mb, options_.host_cache_mb, options_.chunk_tokens}),
      loaded_(engine_.status()),
      parked_(engine_.cache_shape().parked, engine_.cache_shape().states + 1),
      tree_(engine_.pool(), places_of(engine_, parked_)) {
  counts_.cache_tokens = engine_.cache_shape().rows;
  counts_.states = engine_.cache_shape().states;
  counts_.host_states = engine_.cache_shape().parked;
  counts_.chunk_tokens = engine_.chunk_tokens(0);
  publish();
  thread_ = std::thread([this] { serve(); });
}

Scheduler::~Scheduler() {
  {
    const std::lock_guard lock(mutex_);
    closed_ = cancellation();
  }
  wake_.notify_one();
  thread_.join();
}

void Scheduler::submit(std::shared_ptr<Job> job) {
  {
    const std::lock_guard lock(mutex_);
    if (closed_) std::rethrow_exception(closed_);
    // Otherwise it is known after this pass whether the job can start.
    if (published_.waiting >= std::max(options_.max_queue, 1) ||
        std::ssize(arrived_) - options_.max_running >= options_.max_queue) {
      std::rethrow_exception(queue_full(options_));
    }
    arrived_.push_back({std::move(job), Clock::now() + options_.max_wait});
  }
  wake_.notify_one();
}

SchedulerStatus Scheduler::status() const {
  const std::lock_guard lock(mutex_);
  SchedulerStatus status = published_;
  status.waiting += static_cast<int>(arrived_.size());
  if (busy_since_)
    status.pass_time = std::chrono::ceil<std::chrono::milliseconds>(Clock::now() - *busy_since_);
  return status;
}

void Scheduler::publish() {
  counts_.running = static_cast<int>(running_.size());
  counts_.waiting = static_cast<int>(waiting_.size());
  counts_.used_cache_tokens = counts_.cache_tokens - engine_.pool().available();
  counts_.snapshots = tree_.snapshots();
  counts_.evicted_tokens = tree_.evicted_rows();
  const std::lock_guard lock(mutex_);
  published_ = counts_;
}

void Scheduler::serve() {
  try {
    while (exchange()) {
      drop_cancelled();
      admit();
      turn_away();
      publish();
      if (!running_.empty()) run_pass();
      publish();
    }
    end_all(cancellation());
  } catch (const std::exception& error) {
    end_all(error_of<DeviceError>("{}", error.what()));
    if (options_.on_fatal) options_.on_fatal(error.what());
  }
}

bool Scheduler::exchange() {
  std::unique_lock lock(mutex_);
  busy_since_.reset();
  wake_.wait(lock, [&] { return closed_ || !arrived_.empty() || !running_.empty() || !waiting_.empty(); });
  busy_since_ = Clock::now();

  std::ranges::move(std::exchange(arrived_, {}), std::back_inserter(waiting_));
  return !closed_;
}

void Scheduler::end_all(const std::exception_ptr& error) {
  {
    const std::lock_guard lock(mutex_);
    closed_ = error;
  }
  exchange();
  for (const std::shared_ptr<Job>& job : Jobs(running_)) finish(*job, error);
  for (const Waiting& entry : std::exchange(waiting_, {})) entry.job->end(error);
  publish();
}

void Scheduler::finish(Job& job, const std::exception_ptr& error) {
  job.leave();
  std::erase_if(running_, [&](const std::shared_ptr<Job>& other) { return other.get() == &job; });
  blocked_ = false;
  // Whoever sees it end must not find it still counted.
  publish();
  job.end(error);
}

void Scheduler::attempt(const std::shared_ptr<Job>& job, const std::function<void()>& step) {
  try {
    step();
  } catch (const LogitError&) {
    finish(*job, std::current_exception());
  } catch (const DeviceError&) {
    throw;
  } catch (const std::exception&) {
    finish(*job, std::current_exception());
  }
}

void Scheduler::drop_cancelled() {
  for (const std::shared_ptr<Job>& job : Jobs(running_)) {
    if (job->cancelled) finish(*job, cancellation());
  }
  std::erase_if(waiting_, [&](const Waiting& entry) {
    if (!entry.job->cancelled) return false;
    blocked_ = false;
    entry.job->end(cancellation());
    return true;
  });
}

bool Scheduler::all_fit() {
  std::int64_t rows = -engine_.pool().available();
  int states = 0;
  for (const std::shared_ptr<Job>& job : running_) {
    rows += job->needs().rows;
    states += job->needs().states;
  }
  // One more state lets any job go on from one that it shares.
  return (counts_.states == 0 || states < counts_.states) && (rows <= 0 || rows <= tree_.reclaimable_rows());
}

void Scheduler::admit() {
  while (!waiting_.empty() && !blocked_ && std::ssize(running_) < options_.max_running) {
    Waiting first = std::move(waiting_.front());
    waiting_.pop_front();
    running_.push_back(first.job);
    // What it needs depends on what the tree has for it.
    first.job->start(engine_, tree_);
    if (running_.size() == 1 || all_fit()) continue;
    first.job->leave();
    running_.pop_back();
    waiting_.push_front(std::move(first));
    blocked_ = true;
  }
}

void Scheduler::turn_away() {
  int place = 0;
  std::erase_if(waiting_, [&, now = Clock::now()](const Waiting& entry) {
    const bool late = entry.deadline < now;
    if (!entry.deadline || (!late && place < options_.max_queue)) return ++place, false;
    if (place == 0) blocked_ = false;
    entry.job->end(late ? error_of<CapacityError>("the server is busy: the request found no room within {} s",
                                                  static_cast<double>(options_.max_wait.count()) / 1000)
                        : queue_full(options_));
    return true;
  });
}

Scheduler::Jobs Scheduler::fill(Round& round) {
  Jobs streams, readers, served;
  for (const std::shared_ptr<Job>& job : running_)
    (job->needs().unread == 0 ? streams : readers).push_back(job);
  const auto offer = [&](const std::shared_ptr<Job>& job) {
    attempt(job, [&, before = round.pass.rows()] {
      job->fill(round);
      if (round.pass.rows() > before) served.push_back(job);
    });
  };

  round.streams = static_cast<int>(streams.size());
  // Drafts are verified only in a pass of few rows.
  if (readers.empty()) round.drafts = std::max(Recurrence::kFewRows / round.streams - 1, 0);
  tree_.free_rows(std::min(kGrowingRoom * round.streams, counts_.cache_tokens / 16));
  std::ranges::for_each(streams, offer);
  if (readers.empty()) return served;

  // The shortest prompts go first, and one that ends in this pass does not wait for a long one's whole chunk.
  const Job* oldest = readers.front().get();
  std::ranges::stable_sort(readers, {}, [](const std::shared_ptr<Job>& job) { return job->needs().unread; });
  double reserved = kOldestShare;
  bool short_one = false;
  for (const std::shared_ptr<Job>& job : readers) {
    const bool is_short = job->needs().unread <= counts_.chunk_tokens;
    if (short_one && !is_short) round.chunk = std::min(round.chunk, kOldestShare);
    if (job.get() == oldest) reserved = 0;
    round.chunk -= reserved;
    offer(job);
    round.chunk += reserved;
    short_one = short_one || (is_short && !served.empty() && served.back() == job);
  }
  return served;
}

void Scheduler::run_pass() {
  Jobs served;
  PassResults results;
  {
    // It holds rows and states, which must be free again when the jobs settle.
    Round round{engine_.new_pass()};
    const std::size_t offered = running_.size();
    served = fill(round);
    if (round.pass.rows() == 0) return running_.size() == offered ? suspend_youngest() : void();
    const Clock::time_point began = Clock::now();
    results = engine_.run(round.pass);
    counts_.engine_time += Clock::now() - began;
    // What has been read may be part of the first waiting prompt, which then needs less.
    blocked_ = blocked_ && round.chunk == 1;
    ++counts_.passes;
    counts_.computed_tokens += round.pass.rows();
  }
  for (const std::shared_ptr<Job>& job : served) {
    bool done = false;
    attempt(job, [&] { done = job->settle(results); });
    if (done) finish(*job);
  }
}

void Scheduler::suspend_youngest() {
  const std::shared_ptr<Job> job = running_.back();
  if (running_.size() == 1)
    return finish(*job, error_of<InputError>("the request does not fit in the cache of {} tokens",
                                             counts_.cache_tokens));
  job->leave();
  running_.pop_back();
  waiting_.push_front({job});
  blocked_ = true;
  ++counts_.suspensions;
}

}  // namespace ratoon
