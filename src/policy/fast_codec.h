#pragma once

#include <array>
#include <filesystem>
#include <span>
#include <vector>

#include "text/tokenizer.h"

namespace ratoon {

// FAST writes a chunk as its rounded cosine transform along time, lowest frequencies first. Each coefficient
// is a character, and BPE shortens that text.
class FastCodec {
 public:
  // A folder has the first and one of the others. Transformers 5 gives the tokenizer a folder of its own.
  static constexpr std::array kFiles = {"processor_config.json", "bpe_tokenizer/tokenizer.json",
                                        "tokenizer.json"};

  static FastCodec load(const std::filesystem::path& folder);

  int size() const { return bpe_.size(); }
  // The chunk, row by row. Throws Error unless the tokens spell exactly its coefficients.
  std::vector<float> decode(std::span<const Token> tokens, int rows, int columns) const;

 private:
  FastCodec(Tokenizer bpe, double scale, double lowest)
      : bpe_(std::move(bpe)), scale_(scale), lowest_(lowest) {}

  std::vector<double> coefficients_of(std::span<const Token> tokens) const;

  Tokenizer bpe_;
  double scale_;
  double lowest_;  // the coefficient that character 0 stands for, before scaling
};

}  // namespace ratoon
