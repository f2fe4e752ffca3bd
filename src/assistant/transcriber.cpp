#include "assistant/transcriber.h"

#include <algorithm>
#include <utility>

#include "text/unicode.h"

namespace ratoon {
namespace {

// Text that is not yet taken grows in place, so that several tokens of one pass make one event.
template <class Delta>
Delta& open_delta(std::deque<ReplyEvent>& events) {
  if (events.empty() || !std::holds_alternative<Delta>(events.back())) events.emplace_back(Delta{});
  return std::get<Delta>(events.back());
}

}  // namespace

Transcriber::Transcriber(const ChatRequest& request, const std::optional<ReplyFormat>& format)
    : stops_(request.stop),
      wants_odds_(request.top_logprobs.has_value()),
      allows_calls_(request.tool_choice != ToolChoice::none),
      parallel_calls_(request.parallel_calls) {
  if (format) parser_.emplace(*format, request.tools);
}

void Transcriber::push(TokenOdds token) {
  if (ended_) return;
  ++usage_.output_tokens;
  if (token.bytes.empty()) return;
  const std::string text = characters_.push(token.bytes);
  const std::size_t end = text_.size() + text.size() + (characters_.is_inside_character() ? 1 : 0);
  unsorted_.push_back({usage_.output_tokens, {text_.size(), end}, std::move(token)});
  read(text);
}

void Transcriber::finish(bool at_limit) {
  read(characters_.finish());
  if (parser_) add(parser_->finish(at_limit));
  if (!ended_) pass_content("", true);
  if (ended_) return;
  const auto natural = called_ ? ReplyEnd::Reason::calls : ReplyEnd::Reason::end;
  end(at_limit ? ReplyEnd::Reason::length : natural);
}

std::optional<ReplyEvent> Transcriber::take() {
  if (events_.empty()) return std::nullopt;
  ReplyEvent event = std::move(events_.front());
  events_.pop_front();
  return event;
}

// A character at a time, so that the pieces and their places do not depend on the tokens.
void Transcriber::read(std::string_view text) {
  while (!text.empty()) {
    const std::string_view character = text.substr(0, character_at(text, 0).size);
    text.remove_prefix(character.size());
    text_ += character;
    add(parser_ ? parser_->push(character) : std::vector<ReplyPiece>{{.text = std::string(character)}});
  }
}

void Transcriber::add(std::vector<ReplyPiece> pieces) {
  for (ReplyPiece& piece : pieces) {
    if (ended_) return;
    const ReplyPiece::Kind kind = piece.kind;
    if (kind == ReplyPiece::Kind::reasoning) add_reasoning(piece);
    if (kind == ReplyPiece::Kind::content) add_content(piece);
    if (kind == ReplyPiece::Kind::call) add_call(std::move(piece));
    last_kind_ = kind;
  }
}

// Where the piece starts in `text_`: straight after the one before, or else after markup, and so in the
// latest text. Tokens that end before it are that markup. The text of a malformed call stands for all of it.
std::size_t Transcriber::locate(const ReplyPiece& piece) {
  const std::string_view rest = std::string_view(text_).substr(located_);
  const bool follows = last_kind_ == piece.kind && rest.starts_with(piece.text);
  const std::size_t found = follows ? 0 : rest.rfind(piece.text);
  const std::size_t begin = found == std::string::npos ? located_ : located_ + found;
  located_ = found == std::string::npos ? text_.size() : begin + piece.text.size();
  while (!unsorted_.empty() && unsorted_.front().range.end <= begin) unsorted_.pop_front();
  return begin;
}

// Its last token may yet give content too, so tokens stay unsorted.
void Transcriber::add_reasoning(const ReplyPiece& piece) {
  locate(piece);
  for (const PlacedToken& token : unsorted_) {
    if (token.range.begin >= located_ || token.number <= last_reasoning_) continue;
    last_reasoning_ = token.number;
    ++usage_.reasoning_tokens;
  }
  open_delta<ReasoningDelta>(events_).text += piece.text;
}

void Transcriber::add_content(const ReplyPiece& piece) {
  const std::size_t begin = locate(piece);
  for (; !unsorted_.empty() && unsorted_.front().range.begin < located_; unsorted_.pop_front()) {
    PlacedToken& token = content_tokens_.emplace_back(std::move(unsorted_.front()));
    token.range.begin =
        content_bytes_ + std::clamp(token.range.begin, begin, begin + piece.text.size() - 1) - begin;
  }
  content_bytes_ += piece.text.size();
  pass_content(piece.text, false);
}

void Transcriber::add_call(ReplyPiece piece) {
  located_ = text_.size();
  if (!allows_calls_) return;
  pass_content("", true);
  if (ended_) return;
  events_.emplace_back(ToolCall{.name = std::move(piece.text), .arguments = std::move(piece.arguments)});
  called_ = true;
  if (!parallel_calls_) end(ReplyEnd::Reason::calls);
}

void Transcriber::pass_content(std::string_view text, bool last) {
  const auto take_tokens = [this](std::size_t bytes, std::vector<TokenOdds>* odds) {
    passed_bytes_ += bytes;
    for (; !content_tokens_.empty() && content_tokens_.front().range.begin < passed_bytes_;
         content_tokens_.pop_front()) {
      last_passed_ = content_tokens_.front().number;
      if (odds != nullptr) odds->push_back(std::move(content_tokens_.front().odds));
    }
  };
  if (const std::string passed = stops_.push(text, last); !passed.empty()) {
    auto& delta = open_delta<ContentDelta>(events_);
    delta.text += passed;
    take_tokens(passed.size(), wants_odds_ ? &delta.odds : nullptr);
  }
  if (stops_.found().empty()) return;
  // Later tokens may have been read before the stop was certain.
  take_tokens(stops_.found().size(), nullptr);
  usage_.output_tokens = last_passed_;
  end(ReplyEnd::Reason::stop_string);
}

void Transcriber::end(ReplyEnd::Reason reason) {
  events_.emplace_back(ReplyEnd{reason, stops_.found(), usage_});
  ended_ = true;
}

}  // namespace ratoon
