#pragma once

#include <span>
#include <vector>

#include "cache/sequence.h"
#include "device/recurrence.h"
#include "device/sampling.h"
#include "ratoon/token.h"

namespace ratoon {

// The most that one pass may hold.
struct PassLimits {
  int rows = 0;
  int outputs = 0;
  int key_runs = 0;
  int context = 0;
  int vocab = 0;

  // These throw InputError.
  void check_tokens(std::span<const Token> tokens) const;
  void check_length(std::size_t length) const;
};

struct SpanOptions {
  int outputs = 0;         // how many of the last tokens' final states become the pass's next outputs
  bool keep_state = true;  // otherwise a hybrid model cannot continue the sequence
  bool short_tile = false;
  bool spaced = false;  // as in Sequence::extend
  // For the draft head: the final state before the span, unless it continues the pass's last one.
  const FinalState* previous = nullptr;
  int guessed = 0;  // how many of the last tokens only stand in for the draft head's guesses
};

// One entry of the vocabulary at one output.
struct Pick {
  int output = 0;
  Token token = 0;
  bool normalised = false;  // also as a log-probability, which costs the output's whole vocabulary
};

// Both at the request's temperature, and NaN where the logits are not finite.
struct PickValue {
  double logit = 0;
  double log_probability = 0;  // of a pick that is normalised
};

// A token to draw at one output.
struct Draw {
  int output = 0;
  SamplingRule rule;
  int position = 0;                    // of that token
  std::vector<Penalty> penalties;      // their rows are ignored
  std::vector<std::uint32_t> allowed;  // a bit for each token, or empty for all
  bool keep_logits = false;
  RowRun guesses;  // the rows whose guessed tokens this draw and the next ones judge, if it is their first
};

// What the device made of a run of guesses.
struct Verdict {
  std::vector<Token> guesses;
  int accepted = 0;
  FinalState state;  // of the last row that is right
};

struct Drawn {
  Token token = 0;            // -1 where the logits are not finite
  std::vector<float> logits;  // before penalties
  Verdict verdict;
};

struct PassResults {
  std::vector<PickValue> picks;
  std::vector<Drawn> draws;
  Tensor states;  // of the outputs; they last until the next pass
};

// Spans packed end to end, and what is wanted of them. A span may continue one that is earlier in the same
// pass, because each layer stores all new keys and values before it attends.
class Pass {
 public:
  // `states` is null for a model that has none.
  Pass(PassLimits limits, RowPool* states) : limits_(limits), states_(states) {}

  int rows() const { return static_cast<int>(tokens_.size()); }
  int outputs() const { return static_cast<int>(outputs_.size()); }

  // How many tokens a further span on `sequence` may have, even if each is an output.
  int room(const Sequence& sequence, bool all_outputs = false) const;
  // Whether such a span can keep its state: in place, or else in a free one.
  bool can_keep_state(const Sequence& sequence) const;

  // Extends the sequence, and keeps what it reads from being reused for as long as the pass lives. Bad tokens
  // and a full context are refused before anything changes.
  void add(Sequence& sequence, std::span<const Token> tokens, const SpanOptions& options = {});

  // As Model::see. The pixels must outlive the pass.
  void show(std::span<const float> pixels, int views) {
    pixels_ = pixels;
    views_ = views;
  }

  // For the draft head, which has no state, and no row for a sequence's first token.
  void add_draft(Sequence& sequence, Token token);

  // These return its place among the results.
  int pick(const Pick& pick);
  int draw(Draw draw);

 private:
  friend class Engine;

  void add_rows(Sequence& sequence, std::span<const Token> tokens, int first_key, const SpanOptions& options);

  PassLimits limits_;
  RowPool* states_;
  std::vector<Sequence> held_;
  std::vector<State> held_states_;
  std::vector<int> tokens_, positions_, kv_rows_, outputs_;
  std::vector<AttentionSpan> spans_, output_spans_;
  std::vector<RecurrentSpan> recurrent_spans_;
  std::vector<std::pair<int, FinalState>> previous_;  // by row
  std::vector<RowRun> guessed_;
  std::vector<Pick> picks_;
  std::vector<Draw> draws_;
  std::span<const float> pixels_;
  int views_ = 0;
  int key_runs_ = 0;
};

// Readies `state` to be advanced, and returns the span that does it. A state that another holds is left
// alone, and a free one takes its place.
RecurrentSpan advance_state(State& state, RowPool& states, RowRun rows);

}  // namespace ratoon
