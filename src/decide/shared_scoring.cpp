#include "decide/shared_scoring.h"

#include <algorithm>
#include <future>

#include "decide/branch_scorer.h"
#include "engine/cached_sequence.h"
#include "engine/scheduler.h"

namespace ratoon {
namespace {

// The tree keeps the prefix, which serves more requests if it ends with the context. It goes on only if the
// questions begin with this many tokens in common.
constexpr int kWorthSharing = 32;

class DecisionJob final : public Job {
 public:
  DecisionJob(const PreparedQuery& prepared, std::string salt)
      : tasks_(prepared.tasks), options_(prepared.options), salt_(std::move(salt)) {
    const int common = common_prefix(tasks_);
    const int shared =
        common >= prepared.first_part_tokens + kWorthSharing ? common : prepared.first_part_tokens;
    prefix_ = std::span(tasks_[0].prompt).first(shared);
    marks_.likely = {prepared.instruction_tokens};
    if (shared > prepared.first_part_tokens) marks_.likely.push_back(prepared.first_part_tokens);
    result_.report.shared_prefix_tokens = result_.input_tokens = shared;
    for (const ScoringTask& task : tasks_) {
      result_.input_tokens += branch_length(task);
      longest_answer_ = std::max(longest_answer_, longest_candidate(task));
      longest_branch_ = std::max(longest_branch_, branch_length(task) + longest_candidate(task) - 1);
    }
  }

  std::future<SharedScoring> result() { return promise_.get_future(); }

 private:
  int prefix_length() const { return static_cast<int>(prefix_.size()); }
  int branch_length(const ScoringTask& task) const {
    return static_cast<int>(task.prompt.size()) - prefix_length();
  }

  void start(Engine& engine, PrefixTree& tree) override {
    engine_ = &engine;
    tree_ = &tree;
    held_.emplace(engine, tree, salt_, marks_, prefix_, prefix_length());
    scorer_.emplace(engine, tasks_, options_);
    finished_ = 0;
    begun_ = false;
    branch_tokens_ = result_.input_tokens - prefix_length();
  }

  // The prefix has a state, as does a branch that passes cut, and below that a long answer.
  Needs needs() const override {
    const int unread = prefix_length() - held_->length();
    return {unread + branch_tokens_, unread + longest_branch_, longest_answer_ > 1 ? 3 : 2};
  }

  void fill(Round& round) override {
    held_->read(round, prefix_, /*last_output=*/false);
    const int allowance = round.allowance(*engine_, prefix_length());
    if (held_->length() < prefix_length() || allowance <= 0) return;
    tree_->free_rows(longest_answer_ > 1 ? allowance : std::min(allowance, branch_tokens_));
    if (longest_answer_ > 1 || branch_tokens_ > std::min(allowance, engine_->pool().available()))
      tree_->free_state();
    const int first_row = round.pass.rows();
    for (; finished_ < std::ssize(tasks_); ++finished_) {
      if (!std::exchange(begun_, true)) scorer_->begin(finished_, held_->sequence);
      if (!scorer_->add_to(round.pass, first_row + allowance)) break;
      begun_ = false;
      branch_tokens_ -= branch_length(tasks_[finished_]);
    }
    round.spend(*engine_, prefix_length(), round.pass.rows() - first_row);
  }

  bool settle(PassResults& results) override {
    held_->settle(results, prefix_);
    scorer_->credit(results);
    ++result_.report.forward_calls;
    if (finished_ < std::ssize(tasks_)) return false;
    result_.scores = scorer_->scores();
    result_.cached_tokens = held_->cached();
    return true;
  }

  void leave() override {
    scorer_.reset();
    if (held_) held_->leave(prefix_);
    held_.reset();
  }

  void end(std::exception_ptr error) override {
    error ? promise_.set_exception(error) : promise_.set_value(std::move(result_));
  }

  // The caller's, who waits for `end`.
  std::span<const ScoringTask> tasks_;
  const DecideOptions& options_;
  std::span<const Token> prefix_;

  std::string salt_;
  Marks marks_;
  int longest_answer_ = 0;
  int longest_branch_ = 0;
  SharedScoring result_;
  std::promise<SharedScoring> promise_;

  Engine* engine_ = nullptr;
  PrefixTree* tree_ = nullptr;
  std::optional<CachedSequence> held_;
  std::optional<BranchScorer> scorer_;
  int finished_ = 0;       // tasks
  bool begun_ = false;     // the next one
  int branch_tokens_ = 0;  // of those that are not finished
};

}  // namespace

SharedScoring score_shared(Scheduler& scheduler, const PreparedQuery& prepared, const std::string& salt,
                           const std::stop_token& stop) {
  check_salt(salt);
  for (const ScoringTask& task : prepared.tasks) scheduler.limits().check_length(tokens_needed(task));
  const auto job = std::make_shared<DecisionJob>(prepared, salt);
  std::future<SharedScoring> result = job->result();
  const std::stop_callback on_stop(stop, [&] { job->cancelled = true; });
  scheduler.submit(job);
  return result.get();
}

}  // namespace ratoon
