#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "assistant/events.h"
#include "assistant/stop_strings.h"
#include "text/prompt.h"
#include "text/reply_parser.h"
#include "text/text_stream.h"

namespace ratoon {

// Turns a reply's tokens into its events. They join to the same wherever the tokens' edges fall.
class Transcriber {
 public:
  // Without a format, all text is content.
  Transcriber(const ChatRequest& request, const std::optional<ReplyFormat>& format);

  // A token that gives no text has no bytes. Tokens after the end are ignored.
  void push(TokenOdds token);
  // There are no more tokens, because of the limit or an end token.
  void finish(bool at_limit);

  // The last event has been made, though perhaps not taken. Its usage counts only the output.
  bool ended() const { return ended_; }
  std::optional<ReplyEvent> take();

 private:
  struct PlacedToken {
    int number;       // from 1
    ByteRange range;  // in `text_`; from when it is known to be content, in that
    TokenOdds odds;
  };

  void read(std::string_view text);
  void add(std::vector<ReplyPiece> pieces);
  std::size_t locate(const ReplyPiece& piece);
  void add_reasoning(const ReplyPiece& piece);
  void add_content(const ReplyPiece& piece);
  void add_call(ReplyPiece piece);
  void pass_content(std::string_view text, bool last);
  void end(ReplyEnd::Reason reason);

  TextStream characters_;
  std::optional<ReplyParser> parser_;
  StopStrings stops_;
  bool wants_odds_, allows_calls_, parallel_calls_;

  std::string text_;         // all of it, markup included
  std::size_t located_ = 0;  // where the last piece ended in it
  std::optional<ReplyPiece::Kind> last_kind_;
  std::deque<PlacedToken> unsorted_;        // no piece has come from these yet
  std::deque<PlacedToken> content_tokens_;  // their content is waiting in `stops_`
  std::size_t content_bytes_ = 0, passed_bytes_ = 0;
  int last_reasoning_ = 0, last_passed_ = 0;  // numbers of tokens

  std::deque<ReplyEvent> events_;
  Usage usage_;
  bool called_ = false, ended_ = false;
};

}  // namespace ratoon
