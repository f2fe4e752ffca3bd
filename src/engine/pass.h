#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cache/sequence.h"
#include "models/model.h"
#include "ratoon/token.h"

namespace ratoon {

// One entry of the vocabulary at one output.
struct Pick {
  int output = 0;
  Token token = 0;
  bool normalised = false;  // also as a log-probability, which costs the output's whole vocabulary
};

// Spans packed end to end, and what is wanted of them. A span may continue one that is earlier in the same
// pass, because each layer stores all new keys and values before it attends.
class Pass {
 public:
  explicit Pass(PassLimits limits) : limits_(limits) {}

  int rows() const { return static_cast<int>(tokens_.size()); }
  int outputs() const { return static_cast<int>(outputs_.size()); }

  // How many tokens a further span on `sequence` may have.
  int room(const Sequence& sequence) const;

  // Extends the sequence, and keeps its rows from being reused for as long as the pass lives. With `output`,
  // the state after the last token becomes the next output.
  void add(const std::shared_ptr<Sequence>& sequence, std::span<const Token> tokens, bool output,
           bool short_tile = false);

  // Returns its place among the results.
  int pick(const Pick& pick) {
    picks_.push_back(pick);
    return static_cast<int>(picks_.size()) - 1;
  }

 private:
  friend class Engine;

  PassLimits limits_;
  std::vector<std::shared_ptr<const Sequence>> sequences_;
  std::vector<int> tokens_, positions_, kv_rows_, outputs_;
  std::vector<AttentionSpan> spans_, output_spans_;
  std::vector<Pick> picks_;
  int key_runs_ = 0;
};

}  // namespace ratoon
