#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>

#include "decide/branch_scorer.h"

namespace ratoon {

struct ScoredRow {
  std::vector<Scores> scores;  // for each task
  std::string error;
};

// Packs the branches of many contexts into passes. What their prompts start with is computed once, and held.
class RowScorer {
 public:
  // `stems` has, for each branch, the tokens that it is expected to start with whatever the context.
  // After each pass, `on_done` gets the rows that are finished, in the order in which they were added.
  RowScorer(Engine& engine, const DecideOptions& options, std::vector<std::vector<Token>> stems,
            std::function<void(std::vector<ScoredRow>)> on_done);

  // A row has a task for each branch. One with none only keeps its place.
  void add(std::vector<ScoringTask> tasks);
  // Runs the open pass.
  void flush();

  // Stems that the cache has no room for. Each row computes them again.
  int stems_left_out() const { return stems_left_out_; }
  std::int64_t computed_tokens() const { return computed_tokens_; }

 private:
  struct Stem {
    std::vector<Token> tokens;
    Sequence held;
    bool is_kept = false;
  };
  struct OpenRow {
    OpenRow(Engine& engine, std::vector<ScoringTask> all, const DecideOptions& options)
        : tasks(std::move(all)), branches(engine, tasks, options) {}

    std::vector<ScoringTask> tasks;
    BranchScorer branches;
    bool is_whole = false;
    std::string error;
  };

  void choose_stems();
  void hold_stems();
  void release_stems();
  // How much of a prompt the stem can supply.
  int usable(const Stem& stem, std::span<const Token> tokens) const;
  Sequence fork(const Stem& stem, std::span<const Token> tokens);
  // Extends the sequence to all of `tokens`.
  void feed(Sequence& sequence, std::span<const Token> tokens);
  void make_room();

  Engine& engine_;
  const DecideOptions& options_;
  std::function<void(std::vector<ScoredRow>)> on_done_;
  const int pass_rows_;
  Pass pass_;
  Stem root_;  // what all stems start with
  std::vector<Stem> stems_;
  bool holds_stems_ = false;
  int spare_rows_ = 0;  // of the cache, beside them
  int stems_left_out_ = 0;
  std::deque<OpenRow> open_;
  std::int64_t computed_tokens_ = 0;
};

}  // namespace ratoon
