#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/reply_format.h"

namespace ratoon {

struct ReplyPiece {
  enum class Kind { reasoning, content, call };

  Kind kind = Kind::content;
  std::string text;  // for a call, its name
  Json arguments;    // of a call: an object

  bool operator==(const ReplyPiece&) const = default;
};

// Separates a reply into reasoning, content and whole tool calls. Wherever the text is cut, the pieces join to
// the same.
class ReplyParser {
 public:
  // Without tools, the markup of a call is ordinary text.
  ReplyParser(ReplyFormat format, std::vector<Tool> tools);

  // Takes whole UTF-8 characters. What may be the start of markup waits for more.
  std::vector<ReplyPiece> push(std::string_view text);
  // What was waiting, now that the reply is over.
  std::vector<ReplyPiece> finish();
};

}  // namespace ratoon
