#include "chat/decoder.h"

#include <algorithm>
#include <random>

#include "core/error.h"

namespace ratoon {
namespace {

// Going back into a long reply reads at most this many tokens again, while there are states to spare.
constexpr int kSnapshotInterval = 512;

Sampling with_defaults(Sampling sampling, const Sampling& defaults) {
  for (const auto field :
       {&Sampling::repetition_penalty, &Sampling::presence_penalty, &Sampling::frequency_penalty,
        &Sampling::temperature, &Sampling::top_p, &Sampling::min_p}) {
    if (!(sampling.*field)) sampling.*field = defaults.*field;
  }
  if (!sampling.top_k) sampling.top_k = defaults.top_k;
  return sampling;
}

SamplingRule rule_of(const Sampling& sampling) {
  const double temperature = sampling.temperature.value_or(1);
  std::random_device entropy;
  // Below this a temperature leaves no choice, and would overflow.
  return {temperature < 1e-6 ? 0 : static_cast<float>(temperature), sampling.top_k.value_or(0),
          static_cast<float>(sampling.top_p.value_or(1)), static_cast<float>(sampling.min_p.value_or(0)),
          sampling.seed ? *sampling.seed : std::uint64_t{entropy()} << 32 | entropy()};
}

}  // namespace

Decoder::Decoder(SessionState& session, const DecodeOptions& options, const TokenCallback& on_token)
    : session_(session),
      engine_(session.host->engine),
      on_token_(on_token),
      max_tokens_(options.max_tokens),
      draft_tokens_(options.draft_tokens),
      sampling_(with_defaults(options.sampling, session.host->defaults.sampling)),
      end_tokens_(options.end_tokens.value_or(session.host->defaults.end_tokens)) {
  check_decode_options(options);
  if (options.end_tokens) engine_.limits().check_tokens(end_tokens_);
  rule_ = rule_of(sampling_);
}

bool Decoder::ends_reply(Token token) const { return std::ranges::count(end_tokens_, token) > 0; }

Generation Decoder::run() {
  if (max_tokens_ == 0) return reply_;
  if (session_.tokens.empty()) fail("a session must hold at least one token to generate from");
  const int room = engine_.max_context() - session_.length();
  if (room == 0)
    fail("the context of {} tokens is full, so there is no room for a reply", engine_.max_context());
  last_length_ = session_.length() + std::min(room, max_tokens_.value_or(room));
  penalties_.emplace(sampling_, session_.tokens);

  LogitReader& logits = engine_.logits();
  std::optional<Token> next =
      logits.draw(logits.restore(session_.final_state), rule_, session_.length(), penalties_->list())[0];
  for (int snapshot_due = 0; next; next = cycle(*next)) {
    if (session_.length() < snapshot_due) continue;
    session_.take_snapshot(snapshot_due == 0);
    snapshot_due = session_.length() + kSnapshotInterval;
  }
  return reply_;
}

std::vector<Token> Decoder::draft(Token next) {
  // A GPU verifies a few more rows for nothing, where the CPU pays for each.
  const double cost = (engine_.has_draft_head() ? 0.06 : 0.01) + (engine_.device().has_graphs() ? 0 : 0.1);
  const int count = std::min({draft_tokens_.value_or(session_.draft_policy.choose(cost)),
                              last_length_ - session_.length() - 1, engine_.pool().available() - 1});
  if (count <= 0 || ends_reply(next)) return {};
  if (!engine_.has_draft_head()) return look_up_drafts(session_.tokens, next, count);

  std::vector<Token> drafts;
  Sequence ahead = session_.sequence;
  while (std::ssize(drafts) < count && !ends_reply(next)) {
    const Tensor state = engine_.draft(ahead, next, drafts.empty() ? &session_.final_state : nullptr);
    // With the model's own noise, a head that agrees on the distribution agrees on the token.
    next = engine_.logits().draw(state, rule_, ahead.length(), {})[0];
    if (next < 0) break;
    drafts.push_back(next);
  }
  return drafts;
}

bool Decoder::yield(Token token) {
  session_.tokens.push_back(token);
  ++session_.changes;
  reply_.tokens.push_back(token);
  penalties_->add(token);
  const bool wanted = !on_token_ || on_token_({token, session_.length() - 1});
  const bool full = session_.length() == last_length_;
  reply_.finish_reason = ends_reply(token) ? FinishReason::stop
                         : full            ? FinishReason::length
                                           : FinishReason::cancelled;
  return wanted && !full && !ends_reply(token);
}

std::optional<Token> Decoder::cycle(Token next) {
  if (next < 0) engine_.logits().fail_not_finite();
  if (engine_.pool().available() == 0)
    fail<CapacityError>("the KV cache is full: other sessions of this model hold the rest");
  const int start = session_.length();
  std::exception_ptr from_callback;
  std::optional<Token> after;
  try {
    Trial trial = verify(next);
    bool goes_on = true;
    try {
      for (int i = 0; i <= trial.accepted && goes_on; ++i) goes_on = yield(trial.tokens[i]);
    } catch (...) {
      from_callback = std::current_exception();
    }
    const int count = session_.length() - start;
    reply_.accepted_tokens += count - 1;
    session_.final_state = engine_.fetch(trial.states, count - 1);
    if (trial.fork) engine_.accept(session_.sequence, *std::move(trial.fork), count);
    if (goes_on) after = trial.after;
  } catch (...) {
    session_.forget();
    throw;
  }
  if (from_callback) std::rethrow_exception(from_callback);
  return after;
}

Decoder::Trial Decoder::verify(Token next) {
  const int start = session_.length();
  Trial trial{draft(next)};
  const int drafted = static_cast<int>(trial.tokens.size());
  trial.tokens.insert(trial.tokens.begin(), next);

  // Without drafts nothing can be taken back, so the session itself moves.
  session_.make_room_for_state();
  if (drafted > 0) trial.fork = session_.sequence;
  Pass pass = engine_.new_pass();
  pass.add(trial.fork ? *trial.fork : session_.sequence, trial.tokens,
           {drafted + 1, !trial.fork, drafted < 4});
  trial.states = engine_.step(pass, session_.final_state);
  if (ends_reply(next) || start + 1 == last_length_) return trial;

  const std::vector<Token> drawn =
      engine_.logits().draw(trial.states, rule_, start + 1, penalties_->list(trial.tokens));
  int& accepted = trial.accepted;
  while (accepted < drafted &&
         (forced_accepts ? accepted < *forced_accepts : trial.tokens[accepted + 1] == drawn[accepted]))
    ++accepted;
  trial.after = drawn[accepted];
  session_.draft_policy.record(drafted, accepted);
  reply_.drafted_tokens += drafted;
  ++reply_.verify_steps;
  return trial;
}

}  // namespace ratoon
