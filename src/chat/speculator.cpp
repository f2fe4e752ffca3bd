#include "chat/speculator.h"

#include <algorithm>
#include <random>
#include <utility>

#include "core/error.h"

namespace ratoon {
namespace {

Sampling with_defaults(Sampling sampling, const Sampling& defaults) {
  for (const auto field :
       {&Sampling::repetition_penalty, &Sampling::presence_penalty, &Sampling::frequency_penalty,
        &Sampling::temperature, &Sampling::top_p, &Sampling::min_p}) {
    if (!(sampling.*field)) sampling.*field = defaults.*field;
  }
  if (!sampling.top_k) sampling.top_k = defaults.top_k;
  return sampling;
}

std::uint64_t random_seed() {
  std::random_device entropy;
  return std::uint64_t{entropy()} << 32 | entropy();
}

SamplingRule rule_of(const Sampling& sampling) {
  const double temperature = sampling.temperature.value_or(1);
  // Below this a temperature leaves no choice, and would overflow.
  if (temperature < 1e-6) return {};
  return {static_cast<float>(temperature), sampling.top_k.value_or(0),
          static_cast<float>(sampling.top_p.value_or(1)), static_cast<float>(sampling.min_p.value_or(0)),
          sampling.seed ? *sampling.seed : random_seed()};
}

}  // namespace

Speculator::Speculator(const PassLimits& limits, const DecodeOptions& options, const DecodeDefaults& defaults,
                       std::span<const Token> prompt, DraftPolicy& policy, TokenFilter* filter,
                       bool keep_logits)
    : sampling_(with_defaults(options.sampling, defaults.sampling)),
      rule_(rule_of(sampling_)),
      draft_tokens_(options.draft_tokens),
      end_tokens_(options.end_tokens.value_or(defaults.end_tokens)),
      last_length_(static_cast<int>(std::min<std::int64_t>(
          limits.context, std::ssize(prompt) + options.max_tokens.value_or(limits.context)))),
      vocab_(limits.vocab),
      penalties_(sampling_, prompt),
      policy_(policy),
      filter_(filter),
      keep_logits_(keep_logits) {}

bool Speculator::ends_reply(Token token) const { return std::ranges::count(end_tokens_, token) > 0; }

Draw Speculator::draw_after(std::span<const Token> drafts, int output, int position) {
  Draw draw{output, rule_, position, penalties_.list(drafts), {}, keep_logits_};
  if (filter_ == nullptr || (!drafts.empty() && ends_reply(drafts.back()))) return draw;
  draw.allowed.resize(ceil_div(vocab_, 32));
  if (!filter_->write_mask(draw.allowed)) draw.allowed.clear();
  return draw;
}

void Speculator::adopt(Engine& engine, Token token) {
  if (token < 0 && filter_ != nullptr) {
    const std::vector<std::uint32_t> allowed = draw_after({}, 0, 0).allowed;
    if (!allowed.empty() && std::ranges::max(allowed) == 0)
      fail("no token can continue the reply within its schema");
  }
  if (token < 0) engine.logits().fail_not_finite();
  penalties_.add(token);
  if (filter_ != nullptr && !filter_->accept(token))
    throw Error("a grammar refused a token that it had allowed");
}

std::vector<Draw> Speculator::draft(Engine& engine, const Place& place, int count) {
  const int start = place.sequence.length();
  const bool has_head = engine.has_draft_head();
  const std::vector<Token> found =
      has_head || count <= 0 ? std::vector<Token>() : look_up_drafts(place.tokens, tried_[0], count);
  std::optional<Sequence> ahead;
  if (has_head && count > 0) ahead = place.sequence;
  // A filter and penalties depend on the drafts before. Without them the host need not see any until the end.
  unseen_ = has_head && filter_ == nullptr && !penalties_.active();
  const auto guess = [&](const Draw& like) {
    if (!has_head) return drafted() < std::ssize(found) ? found[drafted()] : -1;
    const int row = first_row_ + 1 + drafted();
    std::optional<Engine::DraftStart> first;
    if (drafted() == 0) first.emplace(Engine::DraftStart{tried_[0], place.final_state});
    // With the model's own noise, a head that agrees on the distribution agrees on the token.
    engine.draft(*ahead, first, like, row);
    return unseen_ ? 0 : engine.guessed(row);
  };

  std::vector<Draw> draws;
  while (true) {
    draws.push_back(draw_after(std::span(tried_).subspan(1), 0, start + 1 + drafted()));
    if (drafted() >= count || (!unseen_ && ends_reply(tried_.back()))) break;
    const Token token = guess(draws.back());
    if (token < 0 || (filter_ != nullptr && !filter_->accept(token))) break;
    tried_.push_back(token);
  }
  if (filter_ != nullptr && drafted() > 0) filter_->rewind(drafted());
  return draws;
}

void Speculator::propose(Engine& engine, Pass& pass, const Place& place, Token next, int most_drafts,
                         int streams) {
  // A GPU verifies a few more rows for nothing, where the CPU pays for each. Every stream waits for a draft.
  const double cost =
      ((engine.has_draft_head() ? 0.06 : 0.01) + (engine.device().is_gpu() ? 0 : 0.1)) * streams;
  const int room = last_length_ - place.sequence.length() - 1;
  tried_ = {next};
  accepted_ = 0;
  verdict_ = {};
  first_row_ = pass.rows();
  std::vector<Draw> draws;
  if (room > 0 && !ends_reply(next))
    draws = draft(engine, place, std::min({draft_tokens_.value_or(policy_.choose(cost)), room, most_drafts}));

  // Without drafts nothing can be taken back, so the sequence itself moves.
  if (drafted() > 0) fork_ = place.sequence;
  first_output_ = pass.outputs();
  pass.add(
      fork_ ? *fork_ : place.sequence, tried_,
      {drafted() + 1, !fork_, drafted() < 4, /*spaced=*/true, &place.final_state, unseen_ ? drafted() : 0});
  first_draw_.reset();
  if (unseen_ && drafted() > 0) draws[0].guesses = {first_row_ + 1, drafted()};
  for (int output = first_output_; Draw & draw : draws) {
    draw.output = output++;
    first_draw_ = first_draw_.value_or(pass.draw(std::move(draw)));
  }
}

std::span<Drawn> Speculator::judge(Engine& engine, PassResults& results) {
  if (!first_draw_) return {};
  const std::span<Drawn> drawn = std::span(results.draws).subspan(*first_draw_);
  verdict_ = std::move(drawn[0].verdict);
  for (int i = 1; unseen_ && i <= drafted(); ++i) {
    tried_[i] = verdict_.guesses[i - 1];
    if (ends_reply(tried_[i])) tried_.resize(i + 1);
  }
  accepted_ = verdict_.accepted;
  while (!unseen_ && accepted_ < drafted() && drawn[accepted_].token == tried_[accepted_ + 1]) ++accepted_;
  accepted_ = std::min(forced_accepts.value_or(accepted_), drafted());
  for (int i = 0; i < accepted_; ++i) drawn[i].token = tried_[i + 1];
  policy_.record(drafted(), accepted_);
  const std::span<Drawn> kept = drawn.first(ends_reply(tried_[accepted_]) ? accepted_ : accepted_ + 1);
  for (const Drawn& one : kept) adopt(engine, one.token);
  return kept;
}

void Speculator::commit(Engine& engine, const PassResults& results, const Place& place, int count) {
  // The device sent the right one, unless the reply was cut short.
  const bool sent = !verdict_.state.empty() && verdict_.accepted == count - 1;
  place.final_state =
      sent ? std::move(verdict_.state) : engine.fetch(results.states, first_output_ + count - 1);
  if (fork_) engine.accept(place.sequence, *std::exchange(fork_, {}), first_row_, count);
}

}  // namespace ratoon
