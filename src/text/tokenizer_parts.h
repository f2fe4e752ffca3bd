// The parts of tokenizer.json that byte-level and SentencePiece-style files share.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/normalizer.h"

namespace ratoon {

// A value in the file, and its name for messages. An absent one is null.
struct FilePart {
  const Json& node;
  std::string name;

  explicit operator bool() const { return !node.is_null(); }

  FilePart operator[](const char* key) const;
  std::vector<FilePart> elements() const;
  const std::string& text() const;
  bool flag(bool fallback = false) const;
  void require(bool holds, std::string_view rule) const;
};

// The members of a Sequence, which has them under `list`, or the one step that is no Sequence.
std::vector<FilePart> steps_of(const FilePart& field, const char* list);

// Refuses any model but BPE without dropout and affixes.
void check_model_options(const FilePart& model);

// Refuses a SentencePiece-style file that does more to a text than Gemma's, which only marks its spaces.
void check_piece_steps(const FilePart& root);
// In such a file, the token for each byte of a character that has none.
std::array<Token, 256> fallback_tokens(const Vocabulary& vocabulary);

// The bytes for which the file's spelling of a token stands.
using Spelling = std::string (*)(std::string_view);

Vocabulary read_vocabulary(const FilePart& vocab, Spelling bytes_of);
std::vector<Bpe::Merge> read_merges(const FilePart& field, const Vocabulary& vocabulary, Spelling bytes_of);
// `vocab` must have passed read_vocabulary.
std::vector<AddedToken> read_added_tokens(const FilePart& list, const Json& vocab);

}  // namespace ratoon
