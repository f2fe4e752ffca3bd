// A SentencePiece model, run by its own library.

#include <sentencepiece_processor.h>

#include <algorithm>

#include "core/error.h"
#include "text/field.h"
#include "text/piece_model.h"

namespace ratoon {
namespace {

class ProtoPieces final : public PieceModel {
 public:
  explicit ProtoPieces(std::string_view bytes) {
    // The library's reason is a line of its source.
    if (!processor_.LoadFromSerializedProto(bytes).ok()) {
      fail("must be a whole SentencePiece model or a tokenizer.json, but its {} bytes are neither",
           bytes.size());
    }
    if (processor_.bos_id() < 0) fail("the SentencePiece model must have a BOS token, as Gemma's has");
  }

  std::vector<Token> encode(std::string_view text) const override {
    std::vector<Token> tokens;
    if (const auto status = processor_.Encode(text, &tokens); !status.ok()) {
      fail<Error>("SentencePiece could not encode the text: {}", status.ToString());
    }
    if (std::ranges::count(tokens, processor_.unk_id()) > 0) {
      fail("the tokenizer has no byte fallback, and no token for a part of {}", excerpt(text));
    }
    return tokens;
  }

  Token bos() const override { return processor_.bos_id(); }
  int size() const override { return processor_.GetPieceSize(); }

 private:
  sentencepiece::SentencePieceProcessor processor_;
};

}  // namespace

std::shared_ptr<const PieceModel> read_sentencepiece(std::string_view bytes) {
  return std::make_shared<ProtoPieces>(bytes);
}

}  // namespace ratoon
