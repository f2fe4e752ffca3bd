#include "chat/decoder.h"

#include "core/error.h"
#include "core/interrupt.h"

namespace ratoon {
namespace {

// Going back into a long reply reads at most this many tokens again, while there are states to spare.
constexpr int kSnapshotInterval = 512;

}  // namespace

Decoder::Decoder(SessionState& session, const DecodeOptions& options, TokenCallback on_token)
    : session_(session), engine_(session.host->engine), options_(options), on_token_(std::move(on_token)) {
  check_decode_options(options);
  if (options.end_tokens) engine_.limits().check_tokens(*options.end_tokens);
}

Generation Decoder::run() {
  while (step()) {
  }
  return reply_;
}

bool Decoder::step() {
  check_interrupt();
  // A cycle is short, and half of one could not be taken back.
  const Interruptible never(nullptr);
  if (!speculator_) next_ = begin();
  if (!next_) return false;
  if (session_.length() >= snapshot_due_) {
    session_.take_snapshot(snapshot_due_ == 0);
    snapshot_due_ = session_.length() + kSnapshotInterval;
  }
  next_ = cycle(*next_);
  return next_.has_value();
}

std::optional<Token> Decoder::begin() {
  if (options_.max_tokens == 0) return {};
  if (session_.tokens.empty()) fail("a session must hold at least one token to generate from");
  if (session_.length() == engine_.max_context())
    fail("the context of {} tokens is full, so there is no room for a reply", engine_.max_context());
  speculator_.emplace(engine_.limits(), options_, session_.host->defaults, session_.tokens,
                      session_.draft_policy);
  speculator_->forced_accepts = forced_accepts;

  LogitReader& logits = engine_.logits();
  const Token first =
      logits.draw(logits.restore(session_.final_state), speculator_->first_draw(0, session_.length()));
  speculator_->adopt(engine_, first);
  return first;
}

bool Decoder::yield(Token token) {
  session_.tokens.push_back(token);
  ++session_.changes;
  reply_.tokens.push_back(token);
  const bool wanted = !on_token_ || on_token_({token, session_.length() - 1});
  const bool ends = speculator_->ends_reply(token);
  const bool full = session_.length() == speculator_->last_length();
  reply_.finish_reason = ends ? FinishReason::stop : full ? FinishReason::length : FinishReason::cancelled;
  return wanted && !full && !ends;
}

PassResults Decoder::verify(Token next) {
  session_.make_room_for_state();
  Pass pass = engine_.new_pass();
  speculator_->propose(engine_, pass, place(), next, engine_.pool().available() - 1);
  return engine_.run(pass);
}

std::optional<Token> Decoder::cycle(Token next) {
  if (engine_.pool().available() == 0)
    fail<CapacityError>("the KV cache is full: other sessions of this model hold the rest");
  const int start = session_.length();
  std::exception_ptr from_callback;
  std::optional<Token> after;
  try {
    PassResults results = verify(next);
    const std::span<const Drawn> drawn = speculator_->judge(engine_, results);
    reply_.verify_steps += drawn.empty() ? 0 : 1;
    reply_.drafted_tokens += speculator_->drafted();
    try {
      bool goes_on = yield(next);
      for (int i = 0; i < speculator_->accepted() && goes_on; ++i) goes_on = yield(drawn[i].token);
      if (goes_on) after = drawn.back().token;
    } catch (...) {
      from_callback = std::current_exception();
    }
    const int count = session_.length() - start;
    reply_.accepted_tokens += count - 1;
    speculator_->commit(engine_, results, place(), count);
  } catch (...) {
    session_.forget();
    throw;
  }
  if (from_callback) std::rethrow_exception(from_callback);
  return after;
}

}  // namespace ratoon
