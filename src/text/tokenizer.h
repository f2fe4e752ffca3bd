#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ratoon/token.h"
#include "text/prompt.h"

namespace ratoon {

class TokenMemo;

// A BPE tokenizer, byte-level or like Gemma's. It is immutable, so threads may share one, and copies are
// cheap. Encoding never adds tokens of its own, such as a BOS. Invalid UTF-8 is an InputError.
class Tokenizer {
 public:
  static Tokenizer load(const std::filesystem::path& tokenizer_json);

  // Every special token that the text spells becomes that token.
  std::vector<Token> encode(std::string_view text) const;
  // Special tokens stay text.
  std::vector<Token> encode_plain(std::string_view text) const;
  // Special tokens in the prompt's markup become tokens; those in its data stay text.
  std::vector<Token> encode(const Prompt& prompt) const;
  // The same, but text between added tokens that `memo` has seen with this `salt` is not split and merged
  // again.
  std::vector<Token> encode(const Prompt& prompt, TokenMemo& memo, std::string_view salt) const;
  // Equal to encoding each prompt, but a beginning that all of them share is split and merged once.
  std::vector<std::vector<Token>> encode_all(std::span<const Prompt> prompts) const;

  // Special tokens are spelled out, and bytes that form no character become U+FFFD.
  std::string decode(std::span<const Token> tokens) const;
  // What a token stands for, which may be part of a character. Empty outside the vocabulary.
  std::string_view bytes(Token token) const;

  // The token that stands for exactly this text: " the", not "Ġthe".
  std::optional<Token> find(std::string_view token_text) const;
  bool is_special(Token token) const;
  // One more than the largest token.
  int size() const;

 private:
  struct Stages;
  explicit Tokenizer(std::shared_ptr<const Stages> stages);

  std::shared_ptr<const Stages> stages_;
};

}  // namespace ratoon
