#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ratoon/token.h"

namespace ratoon {

// Byte strings, each found by its token or its token by it.
class Vocabulary {
 public:
  Vocabulary() : Vocabulary(std::vector<std::string>{}) {}
  // An empty entry is never found.
  explicit Vocabulary(std::vector<std::string> entries);

  int size() const { return static_cast<int>(entries_.size()); }
  std::string_view operator[](Token token) const { return entries_[token]; }
  std::optional<Token> find(std::string_view bytes) const;

 private:
  std::size_t slot_of(std::string_view bytes) const;

  std::vector<std::string> entries_;
  std::vector<Token> slots_;  // open addressing, at most half full
};

// Byte-pair encoding: a word starts as its bytes, and the adjacent pair of lowest rank merges until none can.
class Bpe {
 public:
  struct Merge {
    Token left;
    Token right;
    Token result;
  };

  // `merges` are in order of rank. With `ignore_merges`, a word that is in the vocabulary is that token.
  Bpe(Vocabulary vocabulary, std::span<const Merge> merges, bool ignore_merges);

  const Vocabulary& vocabulary() const { return vocabulary_; }

  // From now on a word starts as its characters, and one that has no token as these tokens of its bytes.
  void fall_back_to(const std::array<Token, 256>& byte_tokens);

  // Appends the word's tokens. A byte that has no token is left out.
  void encode(std::string_view word, std::vector<Token>& tokens) const;

 private:
  struct Rule {
    std::uint64_t pair;
    std::uint32_t rank;
    Token result;
  };
  std::size_t slot_of(std::uint64_t pair) const;
  // Of the tokens from `start` on.
  void merge(std::vector<Token>& tokens, std::size_t start) const;

  Vocabulary vocabulary_;
  std::array<Token, 256> byte_tokens_{};
  std::vector<Rule> rules_;  // open addressing, at most half full
  bool ignore_merges_;
  bool by_characters_ = false;
};

}  // namespace ratoon
