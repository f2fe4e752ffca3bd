#include "chat/decoder.h"

namespace ratoon {

struct TokenStream::Impl {
  SessionState& session;
  Decoder decoder;
  Boundary boundary;
  bool is_over = false;
};

TokenStream Session::stream(const DecodeOptions& options, const Boundary& boundary) {
  const Turn turn(*impl_->host);
  impl_->check(boundary);
  return TokenStream(
      std::make_unique<TokenStream::Impl>(TokenStream::Impl{*impl_, {*impl_, options, {}}, boundary}));
}

TokenStream::TokenStream(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
TokenStream::TokenStream(TokenStream&&) noexcept = default;
TokenStream& TokenStream::operator=(TokenStream&&) noexcept = default;
TokenStream::~TokenStream() = default;

std::vector<Token> TokenStream::next() {
  auto& [session, decoder, boundary, is_over] = *impl_;
  if (is_over) return {};
  const Turn turn(*session.host);
  session.check(boundary);
  const int start = session.length();
  is_over = !decoder.step();
  boundary = session.boundary();
  return {session.tokens.begin() + start, session.tokens.end()};
}

Generation TokenStream::reply() const {
  Generation reply = impl_->decoder.reply();
  reply.boundary = impl_->boundary;
  if (!impl_->is_over) reply.finish_reason = FinishReason::cancelled;
  return reply;
}

}  // namespace ratoon
