#include "chat/reply_stream.h"

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <mutex>
#include <ranges>

#include "chat/speculator.h"
#include "core/error.h"
#include "engine/cached_sequence.h"
#include "engine/scheduler.h"

namespace ratoon {
namespace {

// A request starts only if every stream could then grow by this much, so that few are suspended.
constexpr int kHeadroom = 256;

DrawnToken describe(const Drawn& drawn, int alternatives) {
  DrawnToken token{{drawn.token}};
  const std::vector<float>& logits = drawn.logits;
  if (logits.empty()) return token;
  const float peak = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - peak);
  const auto likelihood = [&](Token of) {
    return Likelihood{of, static_cast<float>(logits[of] - peak - std::log(total))};
  };
  std::vector<Token> top(std::min<std::size_t>(alternatives, logits.size()));
  std::ranges::partial_sort_copy(
      std::views::iota(0, static_cast<Token>(logits.size())), top,
      [&](Token a, Token b) { return std::pair(logits[b], a) < std::pair(logits[a], b); });
  token.log_probability = likelihood(drawn.token).log_probability;
  std::ranges::transform(top, std::back_inserter(token.top), likelihood);
  return token;
}

}  // namespace

// Tokens are handed over as they are drawn, so the sequence is always one short of them.
class ReplyJob final : public Job {
 public:
  ReplyJob(const PassLimits& limits, ReplyOrder order, const DecodeDefaults& defaults, std::stop_token stop)
      : order_(std::move(order)),
        tokens_(std::move(order_.prompt)),
        prompt_length_(length()),
        speculator_(limits, order_.options, defaults, tokens_, policy_, order_.filter.get(),
                    order_.top_logprobs.has_value()),
        stop_(std::move(stop)),
        on_stop_(stop_, [this] { cancelled = true; }) {}

  bool wants_tokens() const { return speculator_.last_length() > length(); }

  ReplyUpdate take(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop_, patience, [&] { return ended_ || !update_.tokens.empty(); });
    const bool stopped = stop_.stop_requested();
    // A device's error is followed at once by the server's stop, which must not hide it.
    if (error_ && (stopped || update_.tokens.empty())) std::rethrow_exception(error_);
    if (stopped) throw Cancelled();
    return {std::exchange(update_.tokens, {}), update_.finish, update_.cached_tokens, update_.drafted_tokens,
            update_.accepted_tokens};
  }

  void end(std::exception_ptr error) override {
    {
      const std::lock_guard lock(mutex_);
      ended_ = true;
      error_ = error;
      if (!error) update_.finish = finish_;
    }
    changed_.notify_all();
  }

 private:
  int length() const { return static_cast<int>(tokens_.size()); }
  bool streaming() const { return length() > prompt_length_ && held_->length() == length() - 1; }
  Speculator::Place place() {
    return {std::span(tokens_).first(held_->length()), held_->sequence, held_->final_state};
  }

  void start(Engine& engine, PrefixTree& tree) override {
    engine_ = &engine;
    held_.emplace(engine, tree, order_.salt, order_.marks, tokens_, length() - 1);
  }

  Needs needs() const override {
    const int unread = length() - held_->length();
    return {streaming() ? 0 : unread, unread + std::min(kHeadroom, speculator_.last_length() - length()), 1};
  }

  void fill(Round& round) override {
    first_draw_.reset();
    cycling_ = streaming();
    if (cycling_) {
      const int room = held_->make_room(round.pass, 1 + round.drafts);
      // After the pass there may be no state to spare, so only one that is its own can take drafts.
      const int drafts = held_->sequence.state.use_count() > 1 ? 0 : room - 1;
      if (room > 0) speculator_.propose(*engine_, round.pass, place(), tokens_.back(), drafts, round.streams);
      return;
    }
    held_->read(round, tokens_, /*last_output=*/true);
    if (held_->length() == length())
      first_draw_ = round.pass.draw(speculator_.first_draw(round.pass.outputs() - 1, length()));
  }

  bool settle(PassResults& results) override {
    if (cycling_) {
      const int start = length();
      const bool done = hand_over(speculator_.judge(*engine_, results));
      speculator_.commit(*engine_, results, place(), length() - start);
      return done;
    }
    held_->settle(results, tokens_);
    // After a suspension, the tree also has what this job computed itself.
    if (!suspended_) cached_ = held_->cached();
    computed_ = true;
    if (!first_draw_) return false;
    speculator_.adopt(*engine_, results.draws[*first_draw_].token);
    return hand_over({&results.draws[*first_draw_], 1});
  }

  // Returns whether the reply is over.
  bool hand_over(std::span<const Drawn> drawn) {
    drawn = drawn.first(std::min<std::size_t>(drawn.size(), speculator_.last_length() - length()));
    std::vector<DrawnToken> described;
    described.reserve(drawn.size());
    for (const Drawn& one : drawn) {
      tokens_.push_back(one.token);
      described.push_back(describe(one, order_.top_logprobs.value_or(0)));
    }
    if (speculator_.ends_reply(tokens_.back())) finish_ = FinishReason::stop;
    const bool done = finish_ == FinishReason::stop || !wants_tokens();
    {
      const std::lock_guard lock(mutex_);
      std::ranges::move(described, std::back_inserter(update_.tokens));
      update_.cached_tokens = cached_;
      update_.drafted_tokens += cycling_ ? speculator_.drafted() : 0;
      update_.accepted_tokens += cycling_ ? speculator_.accepted() : 0;
    }
    // Otherwise `end` is about to wake the reader.
    if (!done) changed_.notify_all();
    return done;
  }

  void leave() override {
    speculator_.abandon();
    if (held_) held_->leave(tokens_);
    held_.reset();
    suspended_ = computed_;
  }

  // The device's thread has these.
  ReplyOrder order_;
  std::vector<Token> tokens_;  // the prompt, then the reply
  int prompt_length_;
  DraftPolicy policy_;
  Speculator speculator_;
  Engine* engine_ = nullptr;
  std::optional<CachedSequence> held_;
  std::optional<int> first_draw_;
  bool cycling_ = false;  // in the present pass
  bool computed_ = false;
  bool suspended_ = false;
  int cached_ = 0;
  FinishReason finish_ = FinishReason::length;

  // The reader shares these.
  std::mutex mutex_;
  std::condition_variable_any changed_;
  ReplyUpdate update_;
  bool ended_ = false;
  std::exception_ptr error_;
  std::stop_token stop_;
  std::stop_callback<std::function<void()>> on_stop_;
};

ReplyStream::ReplyStream(Scheduler& scheduler, ReplyOrder order, const DecodeDefaults& defaults,
                         std::stop_token stop) {
  const PassLimits& limits = scheduler.limits();
  if (order.prompt.empty()) fail("a prompt must have at least one token");
  if (std::ssize(order.prompt) >= limits.context) {
    fail("a prompt of {} tokens leaves no room for a reply in the context of {}", order.prompt.size(),
         limits.context);
  }
  limits.check_tokens(order.prompt);
  check_salt(order.salt);
  check_decode_options(order.options);
  job_ = std::make_shared<ReplyJob>(limits, std::move(order), defaults, std::move(stop));
  job_->wants_tokens() ? scheduler.submit(job_) : job_->end(nullptr);
}

ReplyStream::~ReplyStream() {
  if (job_) job_->cancelled = true;
}

ReplyUpdate ReplyStream::next(std::chrono::milliseconds patience) { return job_->take(patience); }

}  // namespace ratoon
