#pragma once

#include "chat/session_state.h"
#include "chat/speculator.h"

namespace ratoon {

// Generates one reply of a session. A token is yielded only after a pass has read it.
class Decoder {
 public:
  // Changes nothing. Throws InputError for bad options.
  Decoder(SessionState& session, const DecodeOptions& options, TokenCallback on_token);

  // Leaves the boundary unset.
  Generation run();
  // The same, a cycle at a time. Returns whether the reply goes on.
  bool step();
  const Generation& reply() const { return reply_; }

  std::optional<int> forced_accepts;  // as in Speculator

 private:
  // Returns the first token to try, if any is wanted.
  std::optional<Token> begin();
  // Returns the next token to try, or nothing when the reply is over.
  std::optional<Token> cycle(Token next);
  PassResults verify(Token next);
  // Returns whether the reply goes on.
  bool yield(Token token);
  Speculator::Place place() { return {session_.tokens, session_.sequence, session_.final_state}; }

  SessionState& session_;
  Engine& engine_;
  DecodeOptions options_;
  TokenCallback on_token_;
  std::optional<Speculator> speculator_;
  std::optional<Token> next_;
  int snapshot_due_ = 0;
  Generation reply_;
};

}  // namespace ratoon
