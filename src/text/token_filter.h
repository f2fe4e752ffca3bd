#pragma once

#include <cstdint>
#include <span>

#include "ratoon/token.h"

namespace ratoon {

// Follows one reply, and says which tokens may come next. It serves one thread at a time.
class TokenFilter {
 public:
  virtual ~TokenFilter() = default;

  // Writes a bit for each token of the model's vocabulary: token t may come if bit t % 32 of word t / 32 is
  // set. Returns false, and may write nothing, if every token may.
  virtual bool write_mask(std::span<std::uint32_t> mask) = 0;
  // Moves past the token. If it may not come, returns false and stays.
  virtual bool accept(Token token) = 0;
  // Takes back the last `count` accepted tokens, at most 16.
  virtual void rewind(int count) = 0;
};

}  // namespace ratoon
