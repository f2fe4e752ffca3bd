#include "assistant/streamed_reply.h"

#include <stdexcept>
#include <utility>

#include "chat/chat_outline.h"
#include "text/reply_tags.h"

namespace ratoon {
namespace {

// Some tokenizers count the reply's markup as special.
bool gives_text(const ChatOutline& outline, Token token) {
  const Tokenizer& tokenizer = outline.checkpoint().tokenizer;
  if (outline.is_end(token)) return false;
  if (!tokenizer.is_special(token)) return true;
  const std::string_view text = tokenizer.bytes(token);
  return text == tags::kThink || text == tags::kThinkEnd || text == tags::kCall || text == tags::kCallEnd;
}

}  // namespace

StreamedReply::StreamedReply(ReplyStream stream, Transcriber transcriber, const ChatOutline& outline,
                             int prompt_tokens, std::chrono::milliseconds heartbeat)
    : stream_(std::move(stream)),
      transcriber_(std::move(transcriber)),
      outline_(outline),
      prompt_tokens_(prompt_tokens),
      heartbeat_(heartbeat) {}

ReplyEvent StreamedReply::next() {
  const Clock::time_point deadline = Clock::now() + heartbeat_;
  std::optional<ReplyEvent> event = transcriber_.take();
  while (!event) {
    if (!stream_) throw std::logic_error("a reply has no event after its end");
    read(stream_->next(std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now())));
    event = transcriber_.take();
    if (!event && Clock::now() >= deadline) return Heartbeat{};
  }
  if (auto* end = std::get_if<ReplyEnd>(&*event)) {
    end->usage.prompt_tokens = prompt_tokens_;
    end->usage.cached_tokens = cached_tokens_;
  }
  return std::move(*event);
}

void StreamedReply::read(const ReplyUpdate& update) {
  const auto odds_of = [this](const Likelihood& likelihood) {
    return TokenOdds{std::string(outline_.checkpoint().tokenizer.bytes(likelihood.token)),
                     likelihood.log_probability};
  };
  cached_tokens_ = update.cached_tokens;
  drawn_tokens_ += static_cast<int>(update.tokens.size());
  for (const DrawnToken& drawn : update.tokens) {
    TokenOdds odds = gives_text(outline_, drawn.token) ? odds_of(drawn) : TokenOdds{};
    for (const Likelihood& other : drawn.top) odds.top.push_back(odds_of(other));
    transcriber_.push(std::move(odds));
  }
  if (update.finish) transcriber_.finish(update.finish == FinishReason::length);
  if (transcriber_.ended()) stream_.reset();
}

}  // namespace ratoon
