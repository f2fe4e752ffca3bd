#pragma once

#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "ratoon/token.h"

namespace ratoon {

class PieceModel;

// Gemma's kind of tokenizer. It is immutable, so threads may share one, and copies are cheap.
class PieceTokenizer {
 public:
  // Takes a SentencePiece model or the tokenizer.json that was made from one, whatever the file's name.
  static PieceTokenizer load(const std::filesystem::path& path);

  // Adds no BOS, and control tokens such as <eos> stay text. Invalid UTF-8 is an InputError.
  std::vector<Token> encode(std::string_view text) const;

  Token bos() const;
  // One more than the largest token. Special tokens that a tokenizer.json appends to the vocabulary, such as
  // PaliGemma's <image>, do not count.
  int size() const;

 private:
  explicit PieceTokenizer(std::shared_ptr<const PieceModel> model);

  std::shared_ptr<const PieceModel> model_;
};

}  // namespace ratoon
