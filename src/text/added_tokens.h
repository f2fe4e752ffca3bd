#pragma once

#include <bitset>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ratoon/token.h"
#include "text/pattern.h"
#include "text/prompt.h"

namespace ratoon {

// An entry of tokenizer.json's added_tokens.
struct AddedToken {
  Token id = 0;
  std::string content;
  bool special = false;
  bool normalized = false;   // looked for after normalization rather than before
  bool single_word = false;  // only where no word character adjoins it
  bool lstrip = false;       // takes in the white space before it
  bool rstrip = false;       // and after it
};

// Ordinary text, and the added token that follows it. Only the last segment of a text has none.
struct Segment {
  Prompt prompt;
  std::optional<Token> token;
};

// Finds added tokens in a text, leftmost first and then longest.
class AddedTokenFinder {
 public:
  explicit AddedTokenFinder(std::vector<AddedToken> tokens = {});

  void split(Prompt prompt, std::vector<Segment>& segments) const;

 private:
  const AddedToken* longest_prefix_of(std::string_view text) const;
  bool adjoins_word(std::string_view text, ByteRange range) const;

  std::vector<AddedToken> tokens_;  // in order of content
  std::bitset<256> first_bytes_;
  Pattern word_character_;
};

}  // namespace ratoon
