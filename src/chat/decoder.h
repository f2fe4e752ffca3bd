#pragma once

#include "chat/session_state.h"
#include "chat/speculator.h"

namespace ratoon {

// Generates one reply of a session. A token is yielded only after a pass has read it.
class Decoder {
 public:
  // Changes nothing. Throws InputError for bad options.
  Decoder(SessionState& session, const DecodeOptions& options, const TokenCallback& on_token);

  // Leaves the boundary unset.
  Generation run();

  std::optional<int> forced_accepts;  // as in Speculator

 private:
  // Returns the next token to try, or nothing when the reply is over.
  std::optional<Token> cycle(Token next);
  PassResults verify(Token next);
  // Returns whether the reply goes on.
  bool yield(Token token);
  Speculator::Place place() { return {session_.tokens, session_.sequence, session_.final_state}; }

  SessionState& session_;
  Engine& engine_;
  DecodeOptions options_;
  const TokenCallback& on_token_;
  std::optional<Speculator> speculator_;
  Generation reply_;
};

}  // namespace ratoon
