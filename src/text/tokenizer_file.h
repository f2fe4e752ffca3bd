#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/normalizer.h"
#include "text/pre_tokenizer.h"

namespace ratoon {

// What tokenizer.json describes.
struct TokenizerFile {
  std::optional<Normalizer> normalizer;
  PreTokenizer pre_tokenizer;
  Bpe model;
  std::vector<AddedToken> added_tokens;
};

// Whatever would change the ids and is not implemented is an InputError that names it.
TokenizerFile read_tokenizer_file(const std::filesystem::path& path);

}  // namespace ratoon
