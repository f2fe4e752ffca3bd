#pragma once

#include "chat/drafter.h"
#include "chat/host.h"
#include "chat/penalties.h"
#include "engine/engine.h"
#include "text/token_filter.h"

namespace ratoon {

// Draws one reply's tokens. Each cycle runs the model on the last drawn token and some drafts, and keeps the
// drafts that equal what it would have drawn itself. A cycle is `propose`, a pass, `judge` and `commit`.
class Speculator {
 public:
  // Where a sequence stands.
  struct Place {
    std::span<const Token> tokens;
    Sequence& sequence;
    FinalState& final_state;
  };

  // The options have been checked.
  Speculator(const PassLimits& limits, const DecodeOptions& options, const DecodeDefaults& defaults,
             std::span<const Token> prompt, DraftPolicy& policy, TokenFilter* filter = nullptr,
             bool keep_logits = false);

  bool ends_reply(Token token) const;
  // The length of prompt and reply at which the reply must end.
  int last_length() const { return last_length_; }

  // For the token after a prompt, which is then `adopt`ed.
  Draw first_draw(int output, int position) { return draw_after({}, output, position); }
  void adopt(Engine& engine, Token token);

  // Adds `next` and at most `most_drafts` to the pass, which has `streams` such spans. If `next` is the
  // reply's last token, it is read and nothing is drawn.
  void propose(Engine& engine, Pass& pass, const Place& place, Token next, int most_drafts, int streams = 1);
  // The accepted drafts, then the token after them unless the last ends the reply.
  std::span<Drawn> judge(Engine& engine, PassResults& results);
  // Moves the sequence over `next` and the first `count` - 1 drafts.
  void commit(Engine& engine, const PassResults& results, const Place& place, int count);
  // Gives up a cycle's rows.
  void abandon() { fork_.reset(); }

  // In the present cycle.
  int accepted() const { return accepted_; }
  int drafted() const { return static_cast<int>(tried_.size()) - 1; }

  // For benchmarks, whose random weights accept no drafts: take this many of each cycle's as right.
  std::optional<int> forced_accepts;

 private:
  Draw draw_after(std::span<const Token> drafts, int output, int position);
  // Extends `tried_`, and returns a draw for after each of its tokens.
  std::vector<Draw> draft(Engine& engine, const Place& place, int count);

  Sampling sampling_;
  SamplingRule rule_;
  std::optional<int> draft_tokens_;
  std::vector<Token> end_tokens_;
  int last_length_;
  int vocab_;
  Penalties penalties_;
  DraftPolicy& policy_;
  TokenFilter* filter_;
  bool keep_logits_;

  // Of the present cycle.
  std::vector<Token> tried_;      // the drawn token, then the drafts
  std::optional<Sequence> fork_;  // that read them, if there are drafts
  bool unseen_ = false;           // the drafts are on the device until the pass is over
  Verdict verdict_;
  int accepted_ = 0;
  int first_row_ = 0;
  int first_output_ = 0;
  std::optional<int> first_draw_;
};

}  // namespace ratoon
