#include "engine/pass.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace ratoon {
namespace {

int number_of(const State& state) { return state ? *state : 0; }

}  // namespace

void PassLimits::check_tokens(std::span<const Token> tokens) const {
  for (const Token token : tokens) {
    if (token >= 0 && token < vocab) continue;
    fail("token {} is outside the model's vocabulary of {}: the tokenizer may be another model's", token,
         vocab);
  }
}

void PassLimits::check_length(std::size_t length) const {
  if (std::cmp_greater(length, context)) {
    fail("a sequence would have {} tokens, over the context of {}", length, context);
  }
}

RecurrentSpan advance_state(State& state, RowPool& states, RowRun rows) {
  const int from = number_of(state);
  if (state.use_count() != 1) state = take_state(states);
  return {rows.first, rows.count, from, number_of(state)};
}

int Pass::room(const Sequence& sequence, bool all_outputs) const {
  const int free_outputs = limits_.outputs - outputs();
  // At worst, every new token is a run of its own.
  const int free_runs = limits_.key_runs - key_runs_ - sequence.run_count();
  return std::max(0, std::min({limits_.rows - rows(), free_runs,
                               all_outputs || free_outputs == 0 ? free_outputs : free_runs}));
}

bool Pass::can_keep_state(const Sequence& sequence) const {
  return states_ == nullptr || sequence.state.use_count() == 1 || states_->available() > 0;
}

void Pass::add_rows(Sequence& sequence, std::span<const Token> tokens, int first_key,
                    const SpanOptions& options) {
  limits_.check_tokens(tokens);
  limits_.check_length(sequence.length() + tokens.size());
  const RowRun queries{rows(), static_cast<int>(tokens.size())};
  int position = sequence.length();
  for (const RowRun run : sequence.extend(queries.count, options.spaced)) {
    for (int row = run.first; row < run.first + run.count; ++row) {
      kv_rows_.push_back(row);
      positions_.push_back(position++);
    }
  }
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  spans_.push_back({queries, sequence.runs(first_key), options.short_tile});
  if (options.previous != nullptr) previous_.emplace_back(queries.first, *options.previous);
  if (options.guessed > 0) guessed_.push_back({rows() - options.guessed, options.guessed});
  key_runs_ += static_cast<int>(spans_.back().keys.size());
}

void Pass::add(Sequence& sequence, std::span<const Token> tokens, const SpanOptions& options) {
  if (states_ != nullptr && sequence.length() > 0 && !sequence.state) {
    throw Error("a sequence whose state was not kept cannot be continued");
  }
  if (options.keep_state && !can_keep_state(sequence)) throw Error("every recurrent state is in use");
  add_rows(sequence, tokens, 0, options);
  const AttentionSpan& span = spans_.back();
  if (states_ != nullptr) {
    const bool in_place = options.keep_state && sequence.state.use_count() == 1;
    if (!in_place) held_states_.push_back(sequence.state);
    recurrent_spans_.push_back(options.keep_state ? advance_state(sequence.state, *states_, span.queries)
                                                  : RecurrentSpan{span.queries.first, span.queries.count,
                                                                  number_of(sequence.state)});
    if (!options.keep_state) sequence.state.reset();
  }
  held_.push_back(sequence);
  if (options.outputs == 0) return;
  output_spans_.push_back({{outputs(), options.outputs}, span.keys, true});
  for (int row = rows() - options.outputs; row < rows(); ++row) outputs_.push_back(row);
}

void Pass::add_draft(Sequence& sequence, Token token) {
  add_rows(sequence, {&token, 1}, 1, {.short_tile = true});
}

int Pass::pick(const Pick& pick) {
  limits_.check_tokens({&pick.token, 1});
  picks_.push_back(pick);
  return static_cast<int>(picks_.size()) - 1;
}

int Pass::draw(Draw draw) {
  draws_.push_back(std::move(draw));
  return static_cast<int>(draws_.size()) - 1;
}

}  // namespace ratoon
