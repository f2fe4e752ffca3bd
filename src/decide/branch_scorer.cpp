#include "decide/branch_scorer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace ratoon {
namespace {

constexpr int kShortBranch = 16;

using Tokens = std::span<const Token>;

}  // namespace

bool PendingSpan::add_to(Pass& pass, const RowPool& pool, int last_row) {
  while (!tokens.empty()) {
    const int left = static_cast<int>(tokens.size());
    const int count =
        std::min({left, pass.room(*sequence, options.outputs > 1), pool.available(), last_row - pass.rows()});
    const bool keep_state = options.keep_state || count < left;
    if (count <= 0 || (keep_state && !pass.can_keep_state(*sequence))) return false;
    const int outputs = std::clamp(options.outputs - (left - count), 0, count);
    pass.add(*sequence, tokens.first(count), {outputs, keep_state, options.short_tile});
    for (int output = pass.outputs() - outputs; output < pass.outputs(); ++output) on_output(pass, output);
    tokens = tokens.subspan(count);
  }
  return true;
}

int common_length(Tokens a, Tokens b) {
  return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin());
}

int common_prefix(std::span<const ScoringTask> tasks) {
  if (tasks.size() < 2) return 0;
  Tokens prefix = tasks[0].prompt;
  for (const ScoringTask& task : tasks) {
    const Tokens shareable = Tokens(task.prompt).first(task.prompt.size() - 1);
    prefix = {prefix.begin(), std::ranges::mismatch(prefix, shareable).in1};
  }
  return static_cast<int>(prefix.size());
}

int longest_candidate(const ScoringTask& task) {
  std::size_t longest = 0;
  for (const auto& candidate : task.candidates) longest = std::max(longest, candidate.size());
  return static_cast<int>(longest);
}

int tokens_needed(const ScoringTask& task) {
  return static_cast<int>(task.prompt.size()) + longest_candidate(task) - 1;
}

BranchScorer::BranchScorer(Engine& engine, std::span<const ScoringTask> tasks, const DecideOptions& options)
    : engine_(engine), tasks_(tasks), options_(options), branch_(engine.pool()), path_(engine.pool()) {
  for (const ScoringTask& task : tasks) sums_.emplace_back(task.candidates.size());
}

int BranchScorer::shared_tokens(int place, int other) const {
  return common_length(candidate(place), candidate(other));
}

void BranchScorer::pick_from(Pass& pass, int place, int depth, int output) {
  const bool normalised = long_answers_ || options_.label_mass;
  for (int other = place; other < std::ssize(order_) && shared_tokens(place, other) >= depth; ++other) {
    credits_.push_back(
        {pass.pick({output, candidate(other)[depth], normalised}), &sums_[task_][order_[other]]});
  }
  full_vocabulary_positions_ += static_cast<int>(normalised);
}

bool BranchScorer::begin(int task, const Sequence& start, int width) {
  const auto& candidates = tasks_[task].candidates;
  task_ = task;
  long_answers_ = longest_candidate(tasks_[task]) > 1;
  order_.resize(candidates.size());
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, {}, [&](int i) -> const auto& { return candidates[i]; });
  next_ = 0;
  branch_ = start;
  const Tokens suffix = Tokens(tasks_[task].prompt).subspan(start.length());
  const bool short_tile =
      options_.specialize_short && std::max<int>(std::ssize(suffix), width) <= kShortBranch;
  span_ = {&branch_, suffix, {1, long_answers_, short_tile}, [this](Pass& pass, int output) {
             pick_from(pass, 0, 0, output);
           }};
  return short_tile;
}

// In sorted order, each answer adds the outputs that no earlier one has: those after more of its tokens than
// it shares with the last.
bool BranchScorer::begin_answer() {
  if (next_ == 0) path_ = branch_;
  while (next_ < std::ssize(order_)) {
    const int place = next_++;
    const Tokens inputs = Tokens(candidate(place)).first(candidate(place).size() - 1);
    int depth = place == 0 ? 0 : shared_tokens(place - 1, place);
    const int outputs = static_cast<int>(inputs.size()) - depth;
    if (outputs == 0) continue;
    // A recurrent state cannot be cut back, so a hybrid reads the shared tokens again.
    const int reused = engine_.states() != nullptr ? 0 : depth;
    path_.truncate(branch_.length() + reused);
    path_.state = branch_.state;
    span_ = {
        &path_,
        inputs.subspan(reused),
        {outputs, false, options_.specialize_short && inputs.size() <= kShortBranch},
        [this, place, depth](Pass& pass, int output) mutable { pick_from(pass, place, ++depth, output); }};
    return true;
  }
  return false;
}

bool BranchScorer::add_to(Pass& pass, int last_row) {
  while (span_.add_to(pass, engine_.pool(), last_row)) {
    if (begin_answer()) continue;
    path_ = branch_ = Sequence(engine_.pool());
    return true;
  }
  return false;
}

void BranchScorer::credit(const PassResults& results) {
  for (const Credit& credit : std::exchange(credits_, {})) {
    const PickValue& value = results.picks[credit.pick];
    if (std::isnan(value.logit)) engine_.logits().fail_not_finite();
    credit.sum->logit += value.logit;
    credit.sum->log_probability += value.log_probability;
  }
}

std::vector<Scores> BranchScorer::scores() const {
  std::vector<Scores> all(tasks_.size());
  for (std::size_t task = 0; task < all.size(); ++task) {
    // Answers of one token share their normaliser, so asking for the label mass changes none of them.
    const auto weight = longest_candidate(tasks_[task]) > 1 ? &PickValue::log_probability : &PickValue::logit;
    const double peak = std::ranges::max(sums_[task], {}, weight).*weight;
    std::vector<double>& probabilities = all[task].probabilities;
    double mass = 0;
    for (const PickValue& sum : sums_[task]) {
      probabilities.push_back(std::exp(sum.*weight - peak));
      mass += std::exp(sum.log_probability);
    }
    const double total = std::accumulate(probabilities.begin(), probabilities.end(), 0.0);
    for (double& probability : probabilities) probability /= total;
    if (options_.label_mass) all[task].label_mass = std::min(mass, 1.0);
  }
  return all;
}

}  // namespace ratoon
