// A request is a tree of tokens: the prefix, a branch for each question, and below a branch its longer
// answers. This walks the tree depth first into passes, running each as it fills.
#include "decide/scoring.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "decide/branch_order.h"
#include "engine/engine.h"

namespace ratoon {
namespace {

constexpr int kShortBranch = 16;
constexpr int kPaddedBatch = 8;

using Tokens = std::span<const Token>;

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
    const bool short_tile =
        options_.specialize_short && std::max<int>(std::ssize(suffix), width) <= kShortBranch;
    has_branches_ = true;
    Sequence branch = start;
    add_answers(task, branch, suffix, short_tile);
    if (width > std::ssize(suffix)) {
      feed(start, std::vector<Token>(width - suffix.size(), suffix.back()),
           {.keep_state = false, .short_tile = short_tile});
    }
    return short_tile;
  }

  // In sorted order, each answer adds the outputs that no earlier one has: those after more of its tokens
  // than it shares with the last.
  void add_answers(int task, Sequence& branch, Tokens suffix, bool short_tile) {
    const auto& candidates = tasks_[task].candidates;
    const bool long_answers = longest_candidate(tasks_[task]) > 1;
    std::vector<int> order(candidates.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int i) -> const auto& { return candidates[i]; });
    const auto shared_tokens = [&](int a, int b) {
      return static_cast<int>(std::ranges::mismatch(candidates[a], candidates[b]).in1 -
                              candidates[a].begin());
    };
    // `output` follows `depth` tokens of the first of `rest`.
    const auto pick_all = [&](std::span<const int> rest, int depth, int output) {
      const bool normalised = long_answers || options_.label_mass;
      for (const int candidate : rest) {
        if (shared_tokens(rest[0], candidate) < depth) break;
        credits_.push_back(
            {pass_.pick({output, candidates[candidate][depth], normalised}), &sums_[task][candidate]});
      }
      report_.full_vocabulary_positions += static_cast<int>(normalised);
    };

    feed(branch, suffix, {1, long_answers, short_tile}, [&](int output) { pick_all(order, 0, output); });
    Sequence path = branch;
    for (std::size_t i = 0; i < order.size(); ++i) {
      const Tokens inputs = Tokens(candidates[order[i]]).first(candidates[order[i]].size() - 1);
      int depth = i == 0 ? 0 : shared_tokens(order[i - 1], order[i]);
      const int outputs = static_cast<int>(inputs.size()) - depth;
      if (outputs == 0) continue;
      // A recurrent state cannot be cut back, so a hybrid reads the shared tokens again.
      const int reused = engine_.states() != nullptr ? 0 : depth;
      path.truncate(branch.length() + reused);
      path.state = branch.state;
      feed(path, inputs.subspan(reused),
           {outputs, false, options_.specialize_short && inputs.size() <= kShortBranch},
           [&](int output) { pick_all(std::span(order).subspan(i), ++depth, output); });
    }
  }

  // Adds a span, in as many passes as it takes. Calls `picker` with each output before its pass runs.
  void feed(Sequence& sequence, Tokens tokens, const SpanOptions& options,
            const std::function<void(int)>& picker = {}) {
    while (!tokens.empty()) {
      const auto next_chunk = [&] {
        const int room = std::min(pass_.room(sequence, options.outputs > 1), engine_.pool().available());
        return tokens.first(std::min<std::size_t>(room, tokens.size()));
      };
      const auto keeps_state = [&] { return options.keep_state || next_chunk().size() < tokens.size(); };
      if (next_chunk().empty() || (keeps_state() && !pass_.can_keep_state(sequence))) flush();
      const Tokens chunk = next_chunk();
      if (chunk.empty()) throw Error("the KV cache is full");
      const int outputs =
          std::clamp<int>(options.outputs - (std::ssize(tokens) - std::ssize(chunk)), 0, std::ssize(chunk));
      pass_.add(sequence, chunk, {outputs, keeps_state(), options.short_tile});
      for (int output = pass_.outputs() - outputs; output < pass_.outputs(); ++output) picker(output);
      tokens = tokens.subspan(chunk.size());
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
