#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/pre_tokenizer.h"

namespace ratoon {

// What tokenizer.json describes.
struct TokenizerFile {
  std::function<Prompt(const Prompt&)> normalize;  // or none
  PreTokenizer pre_tokenizer;
  Bpe model;
  std::vector<AddedToken> added_tokens;
  // The bytes of the tokens that stand for something other than their spelling.
  std::map<Token, std::string> respelled;
};

// Whatever would change the ids and is not implemented is an InputError that names it.
TokenizerFile read_tokenizer_file(const std::filesystem::path& path);

}  // namespace ratoon
