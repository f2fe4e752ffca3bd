#pragma once

#include "chat/penalties.h"
#include "chat/session_state.h"

namespace ratoon {

// Generates one reply. Each cycle runs the model on a drawn token and some drafts, and keeps the drafts that
// equal what it would have drawn itself. A token is yielded only after a pass has read it.
class Decoder {
 public:
  // Changes nothing. Throws InputError for bad options.
  Decoder(SessionState& session, const DecodeOptions& options, const TokenCallback& on_token);

  // Leaves the boundary unset.
  Generation run();

  // For benchmarks, whose random weights accept no drafts: take this many of each cycle's as right.
  std::optional<int> forced_accepts;

 private:
  struct Trial {
    std::vector<Token> tokens;     // the drawn token, then the drafts
    std::optional<Sequence> fork;  // that read them, if there are drafts
    Tensor states;
    int accepted = 0;
    Token after = 0;  // what the model draws after the accepted drafts
  };

  Trial verify(Token next);
  // Returns the next token to try, or nothing when the reply is over.
  std::optional<Token> cycle(Token next);
  std::vector<Token> draft(Token next);
  // Returns whether the reply goes on.
  bool yield(Token token);
  bool ends_reply(Token token) const;

  SessionState& session_;
  Engine& engine_;
  const TokenCallback& on_token_;
  std::optional<int> max_tokens_, draft_tokens_;
  Sampling sampling_;
  SamplingRule rule_;
  std::vector<Token> end_tokens_;
  std::optional<Penalties> penalties_;
  int last_length_ = 0;  // of the session, when the reply must end
  Generation reply_;
};

}  // namespace ratoon
