#include <algorithm>

#include "chat/decoder.h"
#include "core/error.h"

namespace ratoon {

Session::Session(std::unique_ptr<SessionState> impl) : impl_(std::move(impl)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<Token>& Session::tokens() const { return impl_->tokens; }

Boundary Session::boundary() const { return impl_->boundary(); }

Boundary Session::prefill_empty(std::span<const Token> tokens, const ProgressCallback& on_progress) {
  const Turn turn(*impl_->host);
  impl_->rewrite(0, tokens, on_progress);
  return boundary();
}

Boundary Session::prefill_append(std::span<const Token> suffix, int start_pos, const Boundary& boundary,
                                 const ProgressCallback& on_progress) {
  const Turn turn(*impl_->host);
  impl_->check(boundary);
  if (start_pos != impl_->length()) {
    fail("start_pos must be the boundary's position, {}, not {}; truncate_or_restore goes back",
         impl_->length(), start_pos);
  }
  impl_->rewrite(start_pos, suffix, on_progress);
  return this->boundary();
}

Generation Session::decode_spec_stream(const DecodeOptions& options, const Boundary& boundary,
                                       const TokenCallback& on_token) {
  const Turn turn(*impl_->host);
  impl_->check(boundary);
  Generation reply = Decoder(*impl_, options, on_token).run();
  reply.boundary = this->boundary();
  return reply;
}

Boundary Session::truncate_or_restore(int position) {
  const Turn turn(*impl_->host);
  if (position < 0 || position > impl_->length()) {
    fail("position must be from 0 to the session's {} tokens, not {}", impl_->length(), position);
  }
  impl_->rewrite(position, {});
  return boundary();
}

Session Session::fork() const {
  const Turn turn(*impl_->host);
  auto copy = std::make_unique<SessionState>(impl_->host);
  copy->tokens = impl_->tokens;
  copy->sequence = impl_->sequence;
  copy->final_state = impl_->final_state;
  copy->snapshots = impl_->snapshots;
  copy->draft_policy = impl_->draft_policy;
  return Session(std::move(copy));
}

Generation Session::generate(std::span<const Token> prompt, const DecodeOptions& options,
                             const TokenCallback& on_token) {
  const Turn turn(*impl_->host);
  Decoder decoder(*impl_, options, on_token);
  if (prompt.empty()) fail("a prompt must have at least one token");
  if (const int context = impl_->host->engine.max_context(); std::ssize(prompt) >= context) {
    fail("a prompt of {} tokens leaves no room for a reply in the context of {}", prompt.size(), context);
  }
  const auto held = std::ranges::mismatch(prompt, impl_->tokens).in1 - prompt.begin();
  const Progress progress = impl_->rewrite(static_cast<int>(held), prompt.subspan(held), options.on_progress);
  Generation reply = progress.read_tokens < progress.total_tokens
                         ? Generation{.finish_reason = FinishReason::cancelled}
                         : decoder.run();
  reply.read_tokens = progress.read_tokens;
  reply.boundary = boundary();
  return reply;
}

std::vector<float> Session::logits() const {
  const Turn turn(*impl_->host);
  if (impl_->tokens.empty()) fail("a session must hold at least one token to have logits");
  LogitReader& logits = impl_->host->engine.logits();
  return logits.vocabulary(logits.restore(impl_->final_state));
}

}  // namespace ratoon
