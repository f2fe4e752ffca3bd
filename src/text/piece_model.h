// The two forms in which a PieceTokenizer is saved.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "ratoon/token.h"

namespace ratoon {

class PieceModel {
 public:
  virtual ~PieceModel() = default;

  // `text` is well-formed UTF-8.
  virtual std::vector<Token> encode(std::string_view text) const = 0;
  virtual Token bos() const = 0;
  virtual int size() const = 0;
};

std::shared_ptr<const PieceModel> read_sentencepiece(std::string_view bytes);

// Whatever would change the ids and is not implemented is an InputError that names it.
std::shared_ptr<const PieceModel> read_piece_json(const Json& file);

}  // namespace ratoon
