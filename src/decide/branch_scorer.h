#pragma once

#include <functional>

#include "decide/scoring.h"
#include "engine/engine.h"

namespace ratoon {

// Tokens on their way into as many passes as they take.
struct PendingSpan {
  Sequence* sequence = nullptr;
  std::span<const Token> tokens;
  SpanOptions options;
  std::function<void(Pass&, int output)> on_output;

  // Adds what the pass, the pool and `last_row` allow. Returns whether none are left.
  bool add_to(Pass& pass, const RowPool& pool, int last_row);
};

// Leaves every prompt a token of its own, whose state gives the answer.
int common_prefix(std::span<const ScoringTask> tasks);

// Walks one task at a time into passes: the rest of its prompt, then below that its longer answers.
class BranchScorer {
 public:
  BranchScorer(Engine& engine, std::span<const ScoringTask> tasks, const DecideOptions& options);

  // `start` has the beginning of the task's prompt. Returns whether the branch takes the short tile, which
  // depends on the `width` that it is padded to.
  bool begin(int task, const Sequence& start, int width = 0);
  // Returns whether the task is now whole. The pass does not grow beyond `last_row`.
  bool add_to(Pass& pass, int last_row);
  // Follows each pass.
  void credit(const PassResults& results);

  std::vector<Scores> scores() const;
  int full_vocabulary_positions() const { return full_vocabulary_positions_; }

 private:
  // The value of a pick counts toward one candidate.
  struct Credit {
    int pick;
    PickValue* sum;
  };

  const std::vector<Token>& candidate(int place) const { return tasks_[task_].candidates[order_[place]]; }
  int shared_tokens(int place, int other) const;
  bool begin_answer();
  // `output` follows `depth` tokens of the candidate at this place.
  void pick_from(Pass& pass, int place, int depth, int output);

  Engine& engine_;
  std::span<const ScoringTask> tasks_;
  const DecideOptions& options_;
  std::vector<Credit> credits_;
  std::vector<std::vector<PickValue>> sums_;  // over the tokens of each task's candidates
  int full_vocabulary_positions_ = 0;

  int task_ = 0;
  bool long_answers_ = false;
  std::vector<int> order_;  // of its candidates, sorted by their tokens
  int next_ = 0;            // place in that order
  Sequence branch_, path_;
  PendingSpan span_;
};

}  // namespace ratoon
