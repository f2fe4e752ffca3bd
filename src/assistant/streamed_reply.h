#pragma once

#include <chrono>
#include <optional>

#include "assistant/assistant.h"
#include "assistant/transcriber.h"
#include "chat/reply_stream.h"

namespace ratoon {

// A reply whose events are made from a scheduler's tokens.
class StreamedReply : public Reply {
 public:
  StreamedReply(ReplyStream stream, Transcriber transcriber, const ChatOutline& outline, int prompt_tokens,
                std::chrono::milliseconds heartbeat);

  int prompt_tokens() const override { return prompt_tokens_; }
  Usage usage_so_far() const override { return {prompt_tokens_, cached_tokens_, drawn_tokens_}; }
  ReplyEvent next() override;

 private:
  using Clock = std::chrono::steady_clock;

  void read(const ReplyUpdate& update);

  std::optional<ReplyStream> stream_;  // dropped at the end, to free its place at once
  Transcriber transcriber_;
  const ChatOutline& outline_;
  int prompt_tokens_;
  int cached_tokens_ = 0;
  int drawn_tokens_ = 0;
  std::chrono::milliseconds heartbeat_;
};

}  // namespace ratoon
