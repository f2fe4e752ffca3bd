// One request with an engine to itself: batches its branches, and runs each pass as it fills.
#include "decide/scoring.h"

#include <algorithm>
#include <chrono>
#include <climits>

#include "core/error.h"
#include "decide/branch_order.h"
#include "decide/branch_scorer.h"

namespace ratoon {
namespace {

constexpr int kPaddedBatch = 8;

using Tokens = std::span<const Token>;

class Scorer {
 public:
  Scorer(Engine& engine, std::span<const ScoringTask> tasks, const DecideOptions& options)
      : engine_(engine),
        tasks_(tasks),
        options_(options),
        pass_(engine.new_pass()),
        branches_(engine, tasks, options) {}

  Scoring score() {
    options_.mode == DecideMode::independent ? run_independently() : run_on_prefix();
    report_.full_vocabulary_positions = branches_.full_vocabulary_positions();
    return {branches_.scores(), report_};
  }

 private:
  void run_independently() {
    report_.branch_batch_size = 1;
    for (int task = 0; task < std::ssize(tasks_); ++task) {
      expect(static_cast<int>(tasks_[task].prompt.size()));
      report_.short_branch_batches += add_branch(task, Sequence(engine_.pool()), 0) ? 1 : 0;
      flush();
    }
  }

  void run_on_prefix() {
    const std::size_t shared = common_prefix(tasks_);
    const bool copy = options_.shared_attention == SharedAttention::off;
    const int count = static_cast<int>(tasks_.size());
    const int batch_size = options_.branch_batch_size > 0 ? options_.branch_batch_size
                           : copy                         ? kPaddedBatch
                                                          : count;
    std::vector<int> lengths;
    for (const ScoringTask& task : tasks_) lengths.push_back(static_cast<int>(task.prompt.size() - shared));
    const BranchOrder branches = order_branches(lengths, batch_size, options_.length_aware);
    report_.shared_prefix_tokens = static_cast<int>(shared);
    report_.branch_batch_size = batch_size;
    report_.reordered = branches.reordered;
    report_.padded_branch_tokens_before = branches.padded_before;
    report_.padded_branch_tokens_after = branches.padded_after;

    Sequence prefix(engine_.pool());
    const Tokens prefix_tokens = Tokens(tasks_[0].prompt).first(shared);
    if (copy) {
      expect(static_cast<int>(shared));
      feed(prefix, prefix_tokens, {});
      flush();
    }
    for (std::span<const int> rest = branches.order; !rest.empty();) {
      const auto batch = rest.first(std::min<std::size_t>(batch_size, rest.size()));
      rest = rest.subspan(batch.size());
      // Unless it is copied, the prefix is packed with the first batch.
      const Tokens missing = prefix_tokens.subspan(prefix.length());
      int width = 0;
      int rows = 0;
      for (const int task : batch) {
        width = std::max(width, lengths[task]);
        rows += lengths[task];
      }
      expect(static_cast<int>(copy ? width * batch.size() : missing.size() + rows));
      feed(prefix, missing, {});
      run_batch(batch, prefix, copy ? width : 0);
    }
  }

  // Begins a batch of about so many rows.
  void expect(int rows) {
    rows_to_come_ = rows;
    pass_ = engine_.new_pass(rows);
  }

  // With a `width`, each branch copies the prefix and is padded to that many tokens.
  void run_batch(std::span<const int> batch, const Sequence& prefix, int width) {
    bool shared = false;
    bool repeated = false;
    bool took_short_tile = false;
    for (const int task : batch) {
      const int needed = prefix.length() + width + longest_candidate(tasks_[task]);
      if (width > 0 && engine_.pool().available() < needed) flush();
      // Where the cache cannot hold even one copy, sharing gives the same answer.
      const bool copied = width > 0 && (prefix.length() == 0 || engine_.pool().available() >= needed);
      (copied ? repeated : shared) = true;
      took_short_tile |= add_branch(task, copied ? engine_.duplicate(prefix) : prefix, copied ? width : 0);
    }
    flush();
    report_.shared_branch_batches += static_cast<int>(shared && prefix.length() > 0);
    report_.repeated_branch_batches += static_cast<int>(repeated);
    report_.short_branch_batches += static_cast<int>(took_short_tile);
  }

  // Continues `start` with the rest of a task's prompt. Returns whether it took the short tile.
  bool add_branch(int task, Sequence start, int width) {
    const Tokens suffix = Tokens(tasks_[task].prompt).subspan(start.length());
    has_branches_ = true;
    const bool short_tile = branches_.begin(task, start, width);
    while (!branches_.add_to(pass_, INT_MAX)) make_room();
    if (width > std::ssize(suffix)) {
      feed(start, std::vector<Token>(width - suffix.size(), suffix.back()),
           {.keep_state = false, .short_tile = short_tile});
    }
    return short_tile;
  }

  void feed(Sequence& sequence, Tokens tokens, const SpanOptions& options) {
    for (PendingSpan span{&sequence, tokens, options}; !span.add_to(pass_, engine_.pool(), INT_MAX);)
      make_room();
  }

  void make_room() {
    if (pass_.rows() == 0) throw Error("the KV cache is full");
    flush();
  }

  // Running a pass frees the rows of the sequences that are finished.
  void flush() {
    if (pass_.rows() == 0) return;
    const auto start = std::chrono::steady_clock::now();
    branches_.credit(engine_.run(pass_, options_.temperature));
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    (has_branches_ ? report_.branch_ms : report_.prefill_ms) += time.count();
    report_.forward_calls += 1;
    report_.computed_tokens += pass_.rows();

    expect(rows_to_come_ - pass_.rows());
  }

  Engine& engine_;
  std::span<const ScoringTask> tasks_;
  const DecideOptions& options_;
  Pass pass_;
  BranchScorer branches_;
  int rows_to_come_ = 0;  // in this batch, counting those of the open pass
  bool has_branches_ = false;
  ScoringReport report_;
};

}  // namespace

Scoring score_tasks(Engine& engine, std::span<const ScoringTask> tasks, const DecideOptions& options) {
  return Scorer(engine, tasks, options).score();
}

}  // namespace ratoon
