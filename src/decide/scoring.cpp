// A request is a tree of tokens: the prefix, a branch for each question, and below a branch the shared
// beginnings of its longer answers. This walks the tree depth first into passes, running each as it fills.
#include "decide/scoring.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <numeric>

#include "decide/branch_order.h"
#include "engine/engine.h"

namespace ratoon {
namespace {

constexpr int kShortBranch = 16;
constexpr int kPaddedBatch = 8;

using Tokens = std::span<const Token>;
using SequencePtr = std::shared_ptr<Sequence>;

// Leaves every prompt a token of its own, whose state gives the answer.
std::size_t common_prefix(std::span<const ScoringTask> tasks) {
  if (tasks.size() < 2) return 0;
  Tokens prefix = tasks[0].prompt;
  for (const ScoringTask& task : tasks) {
    const Tokens shareable = Tokens(task.prompt).first(task.prompt.size() - 1);
    prefix = {prefix.begin(), std::ranges::mismatch(prefix, shareable).in1};
  }
  return prefix.size();
}

int longest_candidate(const ScoringTask& task) {
  std::size_t longest = 0;
  for (const auto& candidate : task.candidates) longest = std::max(longest, candidate.size());
  return static_cast<int>(longest);
}

class Scorer {
 public:
  Scorer(Engine& engine, std::span<const ScoringTask> tasks, const DecideOptions& options)
      : engine_(engine), tasks_(tasks), options_(options), pass_(engine.new_pass()) {
    for (const ScoringTask& task : tasks) sums_.emplace_back(task.candidates.size());
  }

  Scoring score() {
    options_.mode == DecideMode::independent ? run_independently() : run_on_prefix();
    Scoring scoring{.report = report_};
    for (int task = 0; task < std::ssize(tasks_); ++task) scoring.scores.push_back(scores_of(task));
    return scoring;
  }

 private:
  // The value of a pick counts toward one candidate.
  struct Credit {
    int pick;
    PickValue* sum;
  };

  void run_independently() {
    report_.branch_batch_size = 1;
    for (int task = 0; task < std::ssize(tasks_); ++task) {
      expect(static_cast<int>(tasks_[task].prompt.size()));
      report_.short_branch_batches += add_branch(task, std::make_shared<Sequence>(engine_.pool()), 0) ? 1 : 0;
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

    const auto prefix = std::make_shared<Sequence>(engine_.pool());
    const Tokens prefix_tokens = Tokens(tasks_[0].prompt).first(shared);
    if (copy) {
      expect(static_cast<int>(shared));
      feed(prefix, prefix_tokens, false);
      flush();
    }
    for (std::span<const int> rest = branches.order; !rest.empty();) {
      const auto batch = rest.first(std::min<std::size_t>(batch_size, rest.size()));
      rest = rest.subspan(batch.size());
      // Unless it is copied, the prefix is packed with the first batch.
      const Tokens missing = prefix_tokens.subspan(prefix->length());
      int width = 0;
      int rows = 0;
      for (const int task : batch) {
        width = std::max(width, lengths[task]);
        rows += lengths[task];
      }
      expect(static_cast<int>(copy ? width * batch.size() : missing.size() + rows));
      feed(prefix, missing, false);
      run_batch(batch, prefix, copy ? width : 0);
    }
  }

  // Begins a batch of about so many rows.
  void expect(int rows) {
    rows_to_come_ = rows;
    pass_ = engine_.new_pass(rows);
  }

  // With a `width`, each branch copies the prefix and is padded to that many tokens.
  void run_batch(std::span<const int> batch, const SequencePtr& prefix, int width) {
    bool shared = false;
    bool repeated = false;
    bool took_short_tile = false;
    for (const int task : batch) {
      const int needed = prefix->length() + width + longest_candidate(tasks_[task]);
      if (width > 0 && engine_.pool().available() < needed) flush();
      // Where the cache cannot hold even one copy, sharing gives the same answer.
      const bool copied = width > 0 && (prefix->length() == 0 || engine_.pool().available() >= needed);
      (copied ? repeated : shared) = true;
      took_short_tile |= add_branch(
          task, copied ? engine_.duplicate(*prefix) : std::make_shared<Sequence>(prefix), copied ? width : 0);
    }
    flush();
    report_.shared_branch_batches += static_cast<int>(shared && prefix->length() > 0);
    report_.repeated_branch_batches += static_cast<int>(repeated);
    report_.short_branch_batches += static_cast<int>(took_short_tile);
  }

  // Continues `sequence` with the rest of a task's prompt. Returns whether it took the short tile.
  bool add_branch(int task, const SequencePtr& sequence, int width) {
    const Tokens suffix = Tokens(tasks_[task].prompt).subspan(sequence->length());
    const bool short_tile =
        options_.specialize_short && std::max<int>(std::ssize(suffix), width) <= kShortBranch;
    has_branches_ = true;
    feed(sequence, suffix, true, short_tile);
    std::vector<int> candidates(tasks_[task].candidates.size());
    std::iota(candidates.begin(), candidates.end(), 0);
    add_answers(task, sequence, candidates, 0, options_.label_mass || longest_candidate(tasks_[task]) > 1);
    if (width > std::ssize(suffix)) {
      feed(std::make_shared<Sequence>(sequence), std::vector<Token>(width - suffix.size(), suffix.back()),
           false, short_tile);
    }
    return short_tile;
  }

  // `sequence` ends in the pass's last output, with the `depth` tokens that all of `candidates` begin with.
  void add_answers(int task, const SequencePtr& sequence, const std::vector<int>& candidates,
                   std::size_t depth, bool normalised) {
    const auto& tokens = tasks_[task].candidates;
    std::map<Token, std::vector<int>> by_token;
    for (const int candidate : candidates) by_token[tokens[candidate][depth]].push_back(candidate);
    for (const auto& [token, group] : by_token) {
      const int pick = pass_.pick({pass_.outputs() - 1, token, normalised});
      for (const int candidate : group) credits_.push_back({pick, &sums_[task][candidate]});
    }
    report_.full_vocabulary_positions += static_cast<int>(normalised);
    for (const auto& [token, group] : by_token) {
      if (tokens[group[0]].size() == depth + 1) continue;
      const auto longer = std::make_shared<Sequence>(sequence);
      feed(longer, {&token, 1}, true, options_.specialize_short);
      add_answers(task, longer, group, depth + 1, normalised);
    }
  }

  void feed(const SequencePtr& sequence, Tokens tokens, bool output, bool short_tile = false) {
    while (!tokens.empty()) {
      const auto room = [&] { return std::min(pass_.room(*sequence), engine_.pool().available()); };
      if (room() == 0) flush();
      // With no room even now, the pool says why.
      const Tokens chunk = tokens.first(std::clamp<std::size_t>(room(), 1, tokens.size()));
      tokens = tokens.subspan(chunk.size());
      pass_.add(sequence, chunk, output && tokens.empty(), short_tile);
    }
  }

  // Running a pass frees the rows of the sequences that are finished.
  void flush() {
    if (pass_.rows() == 0) return;
    const auto start = std::chrono::steady_clock::now();
    const std::vector<PickValue> values = engine_.run(pass_, options_.temperature);
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    for (const Credit& credit : credits_) {
      credit.sum->logit += values[credit.pick].logit;
      credit.sum->log_probability += values[credit.pick].log_probability;
    }
    (has_branches_ ? report_.branch_ms : report_.prefill_ms) += time.count();
    report_.forward_calls += 1;
    report_.computed_tokens += pass_.rows();
    credits_.clear();
    expect(rows_to_come_ - pass_.rows());
  }

  Scores scores_of(int task) const {
    // Answers of one token share their normaliser, so asking for the label mass changes none of them.
    const auto weight = longest_candidate(tasks_[task]) > 1 ? &PickValue::log_probability : &PickValue::logit;
    const double peak = std::ranges::max(sums_[task], {}, weight).*weight;
    Scores scores;
    double mass = 0;
    for (const PickValue& sum : sums_[task]) {
      scores.probabilities.push_back(std::exp(sum.*weight - peak));
      mass += std::exp(sum.log_probability);
    }
    const double total = std::accumulate(scores.probabilities.begin(), scores.probabilities.end(), 0.0);
    for (double& probability : scores.probabilities) probability /= total;
    if (options_.label_mass) scores.label_mass = std::min(mass, 1.0);
    return scores;
  }

  Engine& engine_;
  std::span<const ScoringTask> tasks_;
  const DecideOptions& options_;
  Pass pass_;
  std::vector<Credit> credits_;
  std::vector<std::vector<PickValue>> sums_;  // over the tokens of each task's candidates
  int rows_to_come_ = 0;                      // in this batch, counting those of the open pass
  bool has_branches_ = false;
  ScoringReport report_;
};

}  // namespace

Scoring score_tasks(Engine& engine, std::span<const ScoringTask> tasks, const DecideOptions& options) {
  return Scorer(engine, tasks, options).score();
}

}  // namespace ratoon
