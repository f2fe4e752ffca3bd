#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ratoon/decide.h"
#include "ratoon/token.h"

namespace ratoon {

class Engine;

// One branch as tokens: a question, with its options in one order.
struct ScoringTask {
  std::vector<Token> prompt;
  // The allowed answers. They are distinct and not empty, and none is a prefix of another.
  std::vector<std::vector<Token>> candidates;
};

int longest_candidate(const ScoringTask& task);
// What a task takes of the context: an answer's last token is predicted but never read.
int tokens_needed(const ScoringTask& task);

// How many tokens two sequences start with alike.
int common_length(std::span<const Token> a, std::span<const Token> b);

struct Scores {
  std::vector<double> probabilities;  // per candidate, summing to 1
  std::optional<double> label_mass;   // when asked for
};

// What ran, for the result's metadata.
struct ScoringReport {
  int shared_prefix_tokens = 0;
  int branch_batch_size = 0;        // the limit that applied
  int forward_calls = 0;            // passes through the model
  int computed_tokens = 0;          // rows of those passes, with a padded batch's padding
  int shared_branch_batches = 0;    // batches that read the one physical prefix
  int repeated_branch_batches = 0;  // batches whose branches each held a copy of it
  int short_branch_batches = 0;     // batches in which a branch took the short tile
  bool reordered = false;
  int padded_branch_tokens_before = 0;
  int padded_branch_tokens_after = 0;
  int full_vocabulary_positions = 0;
  double prefill_ms = 0;  // a pass over the prefix alone; 0 when it was packed with branches
  double branch_ms = 0;
};

struct Scoring {
  std::vector<Scores> scores;  // per task, in their order
  ScoringReport report;
};

// Computes the tasks' common prefix once, and every task as a branch on it.
Scoring score_tasks(Engine& engine, std::span<const ScoringTask> tasks, const DecideOptions& options);

}  // namespace ratoon
