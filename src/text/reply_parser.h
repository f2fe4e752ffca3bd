#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/call_reader.h"
#include "text/reply_format.h"

namespace ratoon {

struct ReplyPiece {
  enum class Kind { reasoning, content, call };

  Kind kind = Kind::content;
  std::string text;  // for a call, its name
  Json arguments;    // of a call: an object

  bool operator==(const ReplyPiece&) const = default;
};

// Separates a reply into reasoning, content and whole tool calls. Wherever the text is cut, the pieces join
// to the same. Tags are dropped, stray ones too, with the line breaks that a template would write around
// them. A call to an unknown tool is still a call, which the client can answer with an error. A malformed
// call is text, without its tags. No reply makes it throw.
class ReplyParser {
 public:
  // Without tools, the markup of a call is ordinary text.
  ReplyParser(ReplyFormat format, std::vector<Tool> tools);

  // Takes whole UTF-8 characters. What may be the start of markup waits for more.
  std::vector<ReplyPiece> push(std::string_view text);
  // What was waiting, now that the reply is over. If it was `cut_off`, rather than ended by the model, an
  // unfinished call or tag is dropped.
  std::vector<ReplyPiece> finish(bool cut_off = false);

 private:
  void take(char byte);
  bool continues_tag(char byte);
  void follow_tag(std::string_view tag);
  void begin_call(std::string_view start);
  void end_call();

  void write(std::string_view text);
  void write_without_tags(std::string_view call);
  void end_text(bool one_line_break = false);
  void emit(std::string_view text);
  bool& has_text() { return thinking_ ? has_reasoning_ : has_content_; }

  ReplyFormat format_;
  std::vector<Tool> tools_;
  std::vector<std::string> tags_;       // that count anywhere
  std::vector<std::string> bare_tags_;  // that begin a call at the start of a line, with no <tool_call>

  bool thinking_;
  bool after_markup_;           // with only white space since
  bool in_block_ = false;       // after <tool_call>, and before any text
  bool after_bracket_ = false;  // the last word of the text has an open '<'
  bool has_reasoning_ = false;
  bool has_content_ = false;

  // What waits, in the order of the text.
  std::string space_;
  std::string tag_;
  std::unique_ptr<CallReader> call_;

  std::vector<ReplyPiece> pieces_;
};

}  // namespace ratoon
