// A tokenizer.json that was converted from Gemma's SentencePiece model. Where `tokenizers` would read it
// differently from that model, the model is followed.

#include <algorithm>
#include <string>
#include <unordered_set>
#include <utility>

#include "core/error.h"
#include "text/piece_model.h"
#include "text/tokenizer_parts.h"

namespace ratoon {
namespace {

std::string as_spelled(std::string_view spelling) { return std::string(spelling); }

std::string with_space_marks(std::string_view text) {
  std::string marked;
  for (const char& byte : text) marked += byte == ' ' ? kSpaceMark : std::string_view(&byte, 1);
  return marked;
}

// Transformers marks the two turn tokens as special, though SentencePiece finds them in text.
bool is_control(const AddedToken& token) {
  return token.special && token.content != "<start_of_turn>" && token.content != "<end_of_turn>";
}

// `added` has been read from `list`.
void check_piece_tokens(const FilePart& list, const std::vector<AddedToken>& added) {
  if (added.empty()) return;
  const std::vector<FilePart> entries = list.elements();
  for (std::size_t i = 0; i < added.size(); ++i) {
    if (is_control(added[i])) continue;
    for (const char* option : {"single_word", "lstrip", "rstrip"}) {
      entries[i][option].require(!entries[i][option].flag(), "false");
    }
  }
}

Bpe read_piece_bpe(const FilePart& model, Vocabulary vocabulary, const std::vector<AddedToken>& added) {
  std::unordered_set<Token> controls;
  for (const AddedToken& token : added) {
    if (is_control(token)) controls.insert(token.id);
  }
  std::vector<Bpe::Merge> merges = read_merges(model["merges"], vocabulary, as_spelled);
  // Conversion writes a merge for any two tokens that join to a third, even to a control token.
  std::erase_if(merges, [&](const Bpe::Merge& merge) { return controls.contains(merge.result); });
  return {std::move(vocabulary), merges, false};
}

class JsonPieces final : public PieceModel {
 public:
  JsonPieces(Bpe bpe, const std::vector<AddedToken>& added)
      : bpe_(std::move(bpe)), size_(bpe_.vocabulary().size()) {
    const Vocabulary& vocabulary = bpe_.vocabulary();
    const auto bos = vocabulary.find("<bos>");
    if (!bos) fail("model.vocab must hold <bos>, as Gemma's does");
    bos_ = *bos;

    bpe_.fall_back_to(fallback_tokens(vocabulary));

    std::vector<AddedToken> raw;
    std::vector<AddedToken> normalized;
    for (const AddedToken& token : added) {
      if (is_control(token)) continue;
      size_ = std::max(size_, token.id + 1);
      (token.normalized ? normalized : raw).push_back({token.id, with_space_marks(token.content)});
    }
    raw_finder_ = AddedTokenFinder(std::move(raw));
    normalized_finder_ = AddedTokenFinder(std::move(normalized));
  }

  std::vector<Token> encode(std::string_view text) const override {
    std::vector<Segment> raw;
    raw_finder_.split({with_space_marks(text)}, raw);
    std::vector<Segment> segments;
    for (Segment& part : raw) {
      normalized_finder_.split(std::move(part.prompt), segments);
      segments.back().token = part.token;
    }
    std::vector<Token> tokens;
    for (const auto& [part, added] : segments) {
      bpe_.encode(part.text, tokens);
      if (added) tokens.push_back(*added);
    }
    return tokens;
  }

  Token bos() const override { return bos_; }
  int size() const override { return size_; }

 private:
  Bpe bpe_;
  int size_;
  Token bos_ = 0;
  AddedTokenFinder raw_finder_;
  AddedTokenFinder normalized_finder_;  // takes what the other leaves
};

}  // namespace

std::shared_ptr<const PieceModel> read_piece_json(const Json& file) {
  const FilePart root{file, ""};
  check_piece_steps(root);
  const FilePart model = root["model"];
  Vocabulary vocabulary = read_vocabulary(model["vocab"], as_spelled);
  const std::vector<AddedToken> added = read_added_tokens(root["added_tokens"], model["vocab"].node);
  check_piece_tokens(root["added_tokens"], added);
  return std::make_shared<JsonPieces>(read_piece_bpe(model, std::move(vocabulary), added), added);
}

}  // namespace ratoon
