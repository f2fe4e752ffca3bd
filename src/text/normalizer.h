#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/prompt.h"

namespace ratoon {

// How SentencePiece spells a space.
inline constexpr std::string_view kSpaceMark = "▁";

// Turns each such mark into a space.
Prompt without_space_marks(const Prompt& prompt);

struct NormalForm {
  bool composed = true;     // NFC or NFKC
  bool compatible = false;  // NFKC or NFKD
};

// Unicode normalization that keeps track of which bytes are data.
class Normalizer {
 public:
  explicit Normalizer(NormalForm form);

  Prompt apply(const Prompt& prompt) const;

 private:
  bool is_stable(char32_t code) const;
  std::string normalize(std::string_view text) const;

  NormalForm form_;
  // Characters that are their own normal form and never combine with the one before.
  std::vector<bool> stable_;
};

}  // namespace ratoon
