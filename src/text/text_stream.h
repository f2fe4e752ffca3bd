#pragma once

#include <string>
#include <string_view>

namespace ratoon {

// Turns tokens' bytes into pieces of well-formed UTF-8, which join to what Tokenizer::decode gives.
class TextStream {
 public:
  // The text that these bytes complete. The start of a character waits for its end.
  std::string push(std::string_view bytes);
  // U+FFFD for a character that was never finished, or nothing.
  std::string finish();
  bool is_inside_character() const { return !waiting_.empty(); }

 private:
  std::string waiting_;
};

}  // namespace ratoon
