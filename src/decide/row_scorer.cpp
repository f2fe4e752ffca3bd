#include "decide/row_scorer.h"

#include <algorithm>

#include "core/error.h"

namespace ratoon {
namespace {

// A CPU gains nothing from a longer pass, which would only keep finished rows waiting.
constexpr int kCpuPassRows = 1024;
// A row's context has a state, as does a branch that passes cut, and below that a long answer.
constexpr int kStatesOfARow = 3;

int rows_of_a_pass(Engine& engine) {
  return engine.device().is_gpu() ? engine.limits().rows : std::min(engine.limits().rows, kCpuPassRows);
}

}  // namespace

RowScorer::RowScorer(Engine& engine, const DecideOptions& options, std::vector<std::vector<Token>> stems,
                     std::function<void(std::vector<ScoredRow>)> on_done)
    : engine_(engine),
      options_(options),
      on_done_(std::move(on_done)),
      pass_rows_(rows_of_a_pass(engine)),
      pass_(engine.new_pass()),
      root_{stems[0], Sequence(engine.pool()), true} {
  for (std::vector<Token>& tokens : stems) {
    root_.tokens.resize(common_length(root_.tokens, tokens));
    stems_.push_back({std::move(tokens), Sequence(engine.pool())});
  }
  choose_stems();
  hold_stems();
  flush();
}

void RowScorer::choose_stems() {
  // The rows keep enough of the cache to fill a pass.
  const CacheShape& cache = engine_.cache_shape();
  const int least_spare = std::min(2 * pass_rows_, cache.rows / 2);
  int spare_states = cache.states - 1 - std::max(kStatesOfARow, cache.states / 8);
  spare_rows_ = cache.rows - static_cast<int>(root_.tokens.size());
  for (Stem& stem : stems_) {
    const int own = static_cast<int>(stem.tokens.size() - root_.tokens.size());
    if (own == 0) continue;
    if (spare_rows_ - own < least_spare || (engine_.states() != nullptr && spare_states <= 0)) {
      ++stems_left_out_;
      continue;
    }
    spare_rows_ -= own;
    --spare_states;
    stem.is_kept = true;
  }
}

void RowScorer::hold_stems() {
  feed(root_.held, root_.tokens);
  for (Stem& stem : stems_) {
    if (!stem.is_kept) continue;
    stem.held = root_.held;
    feed(stem.held, stem.tokens);
  }
  holds_stems_ = true;
}

void RowScorer::release_stems() {
  root_.held = Sequence(engine_.pool());
  for (Stem& stem : stems_) stem.held = root_.held;
  holds_stems_ = false;
}

int RowScorer::usable(const Stem& stem, std::span<const Token> tokens) const {
  // A context's first character may have merged with the stem's last token, and a state cannot be cut back.
  const int length = stem.is_kept ? common_length(stem.tokens, tokens) : 0;
  return length < std::ssize(stem.tokens) && engine_.states() != nullptr ? 0 : length;
}

Sequence RowScorer::fork(const Stem& stem, std::span<const Token> tokens) {
  const int length = holds_stems_ ? usable(stem, tokens) : 0;
  if (length == 0) return Sequence(engine_.pool());
  Sequence start = stem.held;
  start.truncate(length);
  return start;
}

void RowScorer::add(std::vector<ScoringTask> tasks) {
  int longest = 0;  // of what a branch adds to the stems
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    const std::span<const Token> prompt = tasks[task].prompt;
    const int held = std::max(usable(root_, prompt), usable(stems_[task], prompt));
    longest = std::max(longest, tokens_needed(tasks[task]) - held);
  }
  if (longest > spare_rows_) release_stems();
  if (longest > 0 && longest <= spare_rows_ && !holds_stems_) hold_stems();

  OpenRow& row = open_.emplace_back(engine_, std::move(tasks), options_);
  Sequence trunk(engine_.pool());
  if (!row.tasks.empty()) {
    const std::span<const Token> first = row.tasks[0].prompt;
    const auto shared = first.first(row.tasks.size() == 1 ? first.size() - 1 : common_prefix(row.tasks));
    trunk = fork(root_, shared);
    if (row.tasks.size() > 1 && options_.layout == PromptLayout::context_first) feed(trunk, shared);
  }
  for (int task = 0; task < std::ssize(row.tasks); ++task) {
    const std::span<const Token> prompt = row.tasks[task].prompt;
    const Sequence own = fork(stems_[task], prompt.first(prompt.size() - 1));
    row.branches.begin(task, own.length() > trunk.length() ? own : trunk);
    while (!row.branches.add_to(pass_, pass_rows_)) make_room();
  }
  row.is_whole = true;
  // Rows without tasks never fill a pass.
  if (std::ssize(open_) >= pass_rows_) flush();
}

void RowScorer::feed(Sequence& sequence, std::span<const Token> tokens) {
  PendingSpan span{&sequence, tokens.subspan(sequence.length())};
  while (!span.add_to(pass_, engine_.pool(), pass_rows_)) make_room();
}

void RowScorer::make_room() {
  if (pass_.rows() == 0) throw Error("the KV cache is full");
  flush();
}

void RowScorer::flush() {
  if (pass_.rows() > 0) {
    const PassResults results = engine_.run(pass_, options_.temperature);
    computed_tokens_ += pass_.rows();
    pass_ = engine_.new_pass();
    for (OpenRow& row : open_) {
      try {
        row.branches.credit(results);
      } catch (const LogitError& error) {
        row.error = error.what();
      }
    }
  }
  std::vector<ScoredRow> done;
  for (; !open_.empty() && open_.front().is_whole; open_.pop_front()) {
    done.push_back({open_.front().branches.scores(), std::move(open_.front().error)});
  }
  if (!done.empty()) on_done_(std::move(done));
}

}  // namespace ratoon
