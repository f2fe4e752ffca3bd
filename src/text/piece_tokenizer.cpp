#include "text/piece_tokenizer.h"

#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "core/error.h"
#include "core/files.h"
#include "text/piece_model.h"

namespace ratoon {
namespace {

// Looks past a BOM, white space and the zeros of UTF-16. A SentencePiece model starts with a line feed too,
// but then come lengths and its first piece.
bool starts_as_json_object(std::string_view bytes) {
  using namespace std::string_view_literals;
  const std::size_t first = bytes.find_first_not_of("\xEF\xBB\xBF\xFE\xFF\0 \t\r\n"sv);
  return first != std::string_view::npos && bytes[first] == '{';
}

}  // namespace

PieceTokenizer::PieceTokenizer(std::shared_ptr<const PieceModel> model) : model_(std::move(model)) {}

PieceTokenizer PieceTokenizer::load(const std::filesystem::path& path) {
  const std::string name = path.string();
  const std::string bytes = read_bytes(path);
  if (bytes.starts_with("version https://git-lfs")) {
    fail("{}: is a Git LFS pointer, not the tokenizer; fetch the file with `git lfs pull`", name);
  }
  std::optional<Json> json;
  if (starts_as_json_object(bytes)) json.emplace(parse_json(decode_text(bytes, name), name));
  try {
    return PieceTokenizer(json ? read_piece_json(*json) : read_sentencepiece(bytes));
  } catch (const InputError& error) {
    fail("{}: {}", name, error.what());
  }
}

std::vector<Token> PieceTokenizer::encode(std::string_view text) const {
  // A space becomes three bytes, and positions are ints.
  if (text.size() >= std::numeric_limits<int>::max() / 4) {
    fail("the text to tokenize must be under 512 MiB, not {} bytes", text.size());
  }
  require_utf8(text, "the text to tokenize");
  return model_->encode(text);
}

Token PieceTokenizer::bos() const { return model_->bos(); }

int PieceTokenizer::size() const { return model_->size(); }

}  // namespace ratoon
