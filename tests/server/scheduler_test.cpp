// Replies and decisions that share a scheduler, against sessions and decisions that have an engine alone.
#include "engine/scheduler.h"

#include <future>
#include <semaphore>

#include "chat/reply_stream.h"
#include "decide/shared_scoring.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/tiny_model.h"

namespace ratoon {
namespace {

using namespace std::chrono_literals;
using test::some_tokens;
using test::Tiny;
using Tokens = std::vector<Token>;

constexpr std::array kKinds = {Tiny::dense, Tiny::hybrid};

Tokens operator+(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Random weights accept drafts only by chance, which shared noise at this temperature makes common.
DecodeOptions drawing(int tokens, int drafts = 0, std::uint64_t seed = 1) {
  return {tokens, drafts, {.presence_penalty = 0.1, .temperature = 2, .seed = seed}};
}

struct Collected : ReplyUpdate {
  Tokens ids;
};

Collected collect(ReplyStream stream) {
  Collected all;
  while (!all.finish) {
    ReplyUpdate update = stream.next(10min);
    for (const DrawnToken& token : update.tokens) all.ids.push_back(token.token);
    update.tokens.insert(update.tokens.begin(), all.tokens.begin(), all.tokens.end());
    static_cast<ReplyUpdate&>(all) = std::move(update);
  }
  return all;
}

// Stops the device's thread as each pass is filled, until the test lets it go on.
class Turnstile {
 public:
  std::unique_ptr<TokenFilter> filter() {
    removed_ = false;
    return std::make_unique<Filter>(*this);
  }
  void await() { arrived_.acquire(); }
  void step() {
    opened_.release();
    await();
  }
  void remove() {
    removed_ = true;
    opened_.release();
  }

 private:
  struct Filter final : TokenFilter {
    explicit Filter(Turnstile& owner) : owner(owner) {}
    bool write_mask(std::span<std::uint32_t> /*mask*/) override {
      if (owner.removed_) return false;
      owner.arrived_.release();
      owner.opened_.acquire();
      return false;
    }
    bool accept(Token /*token*/) override { return true; }
    void rewind(int /*count*/) override {}
    Turnstile& owner;
  };

  std::counting_semaphore<> arrived_{0}, opened_{0};
  std::atomic<bool> removed_ = false;
};

// Allows the tokens whose parity is that of their place in the reply.
struct Alternating final : TokenFilter {
  bool write_mask(std::span<std::uint32_t> mask) override {
    std::ranges::fill(mask, 0x55555555U << length % 2);
    return true;
  }
  bool accept(Token token) override {
    if (token % 2 != length % 2) return false;
    ++length;
    return true;
  }
  void rewind(int count) override { length -= count; }
  int length = 0;
};

class Scheduling : public test::OnTarget {
 protected:
  void SetUp() override {
    OnTarget::SetUp();
    if (dtype() != DType::float32) GTEST_SKIP() << "only in float32 does sharing a pass change no bit";
  }

  static EngineOptions options() {
    return {.device = GetParam().device, .threads = 1, .dtype = dtype(), .warm_up = false};
  }

  void load(Tiny kind, SchedulerOptions chosen = {.cache_mb = 8}) {
    architecture_ = test::tiny_architecture(kind, 2, 128);
    scheduler_.emplace(*architecture_, test::tiny_weights(), options(), std::move(chosen));
    EngineOptions own = options();
    own.max_context = 2000;
    own.snapshot_budget_mb = 1;
    alone_.emplace(*architecture_, test::tiny_weights(), own);
  }

  ReplyStream start(Tokens prompt, DecodeOptions decode, Marks marks = {},
                    std::unique_ptr<TokenFilter> filter = {}) {
    return {*scheduler_, {std::move(prompt), std::move(marks), "", std::move(decode), std::move(filter)}, {}};
  }

  // Checks the reply against a session's, and returns how much of its prompt was cached.
  int cached(const Tokens& prompt, Marks marks = {}) {
    const Collected reply = collect(start(prompt, drawing(6), std::move(marks)));
    EXPECT_EQ(reply.ids, wanted(prompt, drawing(6)));
    return reply.cached_tokens;
  }

  Tokens wanted(const Tokens& prompt, const DecodeOptions& decode) {
    return alone_->new_session().generate(prompt, decode).tokens;
  }

  // Returns once the device's thread is held, with a stream in its pass. What is started meanwhile arrives
  // together, however the threads are scheduled.
  ReplyStream hold(int tokens = 200) {
    ReplyStream stream = start(some_tokens(5, 90), drawing(tokens), {}, turnstile_.filter());
    turnstile_.await();
    return stream;
  }

  static PreparedQuery query(int context, int seed = 0) {
    PreparedQuery prepared{.instruction_tokens = 20, .first_part_tokens = 20 + context};
    for (const int length : {1, 50, 9}) {
      prepared.tasks.push_back(
          {some_tokens(20) + some_tokens(context, 7) + some_tokens(length, length + seed),
           {{3}, {9, 4, 1}, {9, 5}}});
    }
    return prepared;
  }

  void expect_scores(const SharedScoring& got, const PreparedQuery& prepared) {
    const auto engine = std::make_unique<Engine>(*architecture_, test::tiny_weights(), [] {
      EngineOptions own = options();
      own.max_context = 2000;
      return own;
    }());
    const Scoring scoring = score_tasks(*engine, prepared.tasks, {});
    for (std::size_t i = 0; i < scoring.scores.size(); ++i)
      EXPECT_EQ(got.scores[i].probabilities, scoring.scores[i].probabilities);
  }

  Turnstile turnstile_;
  std::shared_ptr<const Architecture> architecture_;
  std::optional<Scheduler> scheduler_;
  std::optional<Host> alone_;
};
RATOON_ON_EVERY_TARGET(Scheduling);

TEST_P(Scheduling, StreamsSharePassesAndDraftsAndGiveTheSameTokens) {
  for (const Tiny kind : kKinds) {
    load(kind, {.cache_mb = 8, .chunk_tokens = 40});
    const ReplyStream ticking = hold(1);
    std::vector<ReplyStream> streams;
    streams.reserve(3);
    for (int i = 0; i < 3; ++i) streams.push_back(start(some_tokens(30 + 45 * i, i), drawing(120, 2 * i, i)));
    turnstile_.remove();
    int accepted = 0;
    for (int i = 0; i < 3; ++i) {
      const Collected reply = collect(std::move(streams[i]));
      EXPECT_EQ(reply.ids, wanted(some_tokens(30 + 45 * i, i), drawing(120, 0, i)));
      accepted += reply.accepted_tokens;
    }
    if (kind == Tiny::hybrid) EXPECT_GT(accepted, 20);
    EXPECT_LT(scheduler_->status().passes, 200);
  }
}

TEST_P(Scheduling, ADenseModelReusesEveryCommonToken) {
  load(Tiny::dense);
  const Tokens prompt = some_tokens(100);
  EXPECT_EQ(cached(prompt), 0);
  EXPECT_EQ(cached(prompt), 99);
  EXPECT_EQ(cached(some_tokens(57) + some_tokens(9, 3)), 57);
  EXPECT_EQ(cached(prompt + wanted(prompt, drawing(6)) + some_tokens(9)), 105);
}

TEST_P(Scheduling, AHybridResumesAtMarksForksAndTheEndOfAReply) {
  load(Tiny::hybrid);
  const Tokens prompt = some_tokens(150);
  EXPECT_EQ(cached(prompt, {{30, 147}, {60}}), 0);
  EXPECT_EQ(cached(prompt), 147);
  EXPECT_EQ(cached(prompt + wanted(prompt, drawing(6)) + some_tokens(9)), 155);
  EXPECT_EQ(cached(some_tokens(35) + some_tokens(9, 3)), 30);
  EXPECT_EQ(cached(some_tokens(100) + some_tokens(9, 3)), 60);
  EXPECT_EQ(cached(some_tokens(100) + some_tokens(9, 4)), 100);
}

TEST_P(Scheduling, ASnapshotSurvivesInHostMemory) {
  load(Tiny::hybrid, {.cache_mb = 1, .host_cache_mb = 2});
  const int prompts = scheduler_->status().states + 3;
  for (const int reused : {0, 8}) {
    for (int i = 0; i < prompts; ++i) EXPECT_EQ(cached(some_tokens(10, i), {{8}}), reused);
  }
}

TEST_P(Scheduling, StreamsThatOutgrowTheCacheTakeTurnsAndAllFinish) {
  for (const Tiny kind : kKinds) {
    load(kind, {.cache_mb = 2});
    const int tokens = scheduler_->status().cache_tokens - 60;
    const ReplyStream ticking = hold(1);
    std::vector<ReplyStream> streams;
    streams.reserve(3);
    for (int i = 0; i < 3; ++i) streams.push_back(start(some_tokens(20, i), drawing(tokens, i, i)));
    turnstile_.remove();
    for (int i = 0; i < 3; ++i)
      EXPECT_EQ(collect(std::move(streams[i])).ids, wanted(some_tokens(20, i), drawing(tokens, 0, i)));
    EXPECT_GT(scheduler_->status().suspensions, 0);
  }
}

TEST_P(Scheduling, ALongPromptDelaysOthersByOneChunkAndStaysCachedWhenCancelled) {
  load(Tiny::hybrid, {.cache_mb = 8, .chunk_tokens = 64});
  const ReplyStream ticking = hold();
  std::optional<ReplyStream> reading = start(some_tokens(1500), drawing(6));
  for (int pass = 0; pass < 4; ++pass) turnstile_.step();
  EXPECT_EQ(scheduler_->status().computed_tokens, 5 + 3 * 65);

  ReplyStream brief = start(some_tokens(40, 3), drawing(1));
  for (int pass = 0; pass < 2; ++pass) turnstile_.step();
  EXPECT_EQ(brief.next(0s).finish, FinishReason::length);
  reading.reset();
  turnstile_.step();
  EXPECT_EQ(scheduler_->status().running, 1);
  const auto computed = static_cast<int>(scheduler_->status().computed_tokens);
  turnstile_.remove();
  EXPECT_EQ(cached(some_tokens(1500)), computed - 5 - 6 - 40);
}

TEST_P(Scheduling, RequestsWithOneColdPrefixComputeItOnce) {
  load(Tiny::hybrid, {.cache_mb = 8, .chunk_tokens = 64});
  const ReplyStream ticking = hold(1);
  ReplyStream first = start(some_tokens(400) + some_tokens(70, 1), drawing(6), {{400}});
  ReplyStream second = start(some_tokens(400) + some_tokens(90, 2), drawing(6), {{400}});
  turnstile_.remove();
  EXPECT_EQ(collect(std::move(first)).cached_tokens, 0);
  const Collected reply = collect(std::move(second));
  EXPECT_EQ(reply.cached_tokens, 400);
  EXPECT_EQ(reply.ids, wanted(some_tokens(400) + some_tokens(90, 2), drawing(6)));
}

TEST_P(Scheduling, ARequestStartsOnceItsPrefixHasBeenReadByAnother) {
  load(Tiny::dense, {.cache_mb = 4, .chunk_tokens = 64});
  const Tokens common = some_tokens(scheduler_->max_context() / 2);
  const ReplyStream ticking = hold(1);
  // The two prompts do not fit side by side.
  ReplyStream first = start(common, drawing(100));
  ReplyStream second = start(common + some_tokens(9, 2), drawing(50));
  turnstile_.remove();
  EXPECT_EQ(collect(std::move(second)).cached_tokens, common.size());
  collect(std::move(first));
  // The second reply shared the first one's passes.
  EXPECT_LT(scheduler_->status().passes, common.size() / 32 + 110);
}

TEST_P(Scheduling, TheQueueHasALength) {
  load(Tiny::dense, {.cache_mb = 8, .max_running = 1, .max_queue = 1, .max_wait = 1h});
  const ReplyStream ticking = hold();
  const ReplyStream queued = start({1}, drawing(1));
  ReplyStream surplus = start({2}, drawing(1));
  turnstile_.step();
  EXPECT_THAT([&] { surplus.next(0s); }, test::throws<CapacityError>("queue of 1"));
  EXPECT_THAT([&] { start({3}, drawing(1)); }, test::throws<CapacityError>("queue of 1"));
  turnstile_.remove();
}

TEST_P(Scheduling, TheQueueHasADeadline) {
  load(Tiny::dense, {.cache_mb = 8, .max_running = 1, .max_wait = 100ms});
  const ReplyStream ticking = hold();
  ReplyStream queued = start({1}, drawing(1));
  std::this_thread::sleep_for(100ms);
  EXPECT_GE(scheduler_->status().pass_time, 100ms);
  turnstile_.step();
  EXPECT_THAT([&] { queued.next(0s); }, test::throws<CapacityError>("within 0.1 s"));
  turnstile_.remove();
  EXPECT_THAT([&] { start(some_tokens(scheduler_->max_context()), drawing(1)); }, test::throws("no room"));
}

TEST_P(Scheduling, ADeviceErrorIsNotHiddenByTheStopThatFollowsIt) {
  struct Failing final : TokenFilter {
    bool write_mask(std::span<std::uint32_t> /*mask*/) override { throw DeviceError("off the bus"); }
    bool accept(Token /*token*/) override { return true; }
    void rewind(int /*count*/) override {}
  };
  std::stop_source stop;
  load(Tiny::dense, {.cache_mb = 8, .on_fatal = [stop](const std::string&) mutable { stop.request_stop(); }});
  ReplyStream reply(*scheduler_, {{1}, {}, "", drawing(1), std::make_unique<Failing>()}, {},
                    stop.get_token());
  while (!stop.stop_requested()) std::this_thread::sleep_for(1ms);
  EXPECT_THAT([&] { reply.next(0s); }, test::throws<DeviceError>("off the bus"));
}

TEST_P(Scheduling, AFilterHoldsUnderSpeculation) {
  for (const Tiny kind : kKinds) {
    load(kind);
    const auto reply = [&](int drafts) {
      return collect(start(some_tokens(30), drawing(200, drafts), {}, std::make_unique<Alternating>()));
    };
    const Collected drafted = reply(6);
    for (std::size_t i = 0; i < drafted.ids.size(); ++i) ASSERT_EQ(drafted.ids[i] % 2, i % 2);
    EXPECT_EQ(drafted.ids, reply(0).ids);
    EXPECT_GT(kind == Tiny::hybrid ? drafted.accepted_tokens : drafted.drafted_tokens, 0);
  }
}

TEST_P(Scheduling, LogProbabilitiesAreTheModelsOwn) {
  load(Tiny::hybrid);
  const Collected reply =
      collect({*scheduler_, {.prompt = some_tokens(30), .options = drawing(20, 4), .top_logprobs = 2}, {}});
  Session session = alone_->new_session();
  session.prefill_empty(some_tokens(30));
  for (const DrawnToken& token : reply.tokens) {
    const std::vector<float> logits = session.logits();
    double total = 0;
    for (const float logit : logits) total += std::exp(logit);
    EXPECT_NEAR(token.log_probability, logits[token.token] - std::log(total), 1e-5);
    ASSERT_EQ(token.top.size(), 2);
    EXPECT_EQ(token.top[0].token, std::ranges::max_element(logits) - logits.begin());
    session.prefill_append({{token.token}}, session.boundary().position(), session.boundary());
  }
}

TEST_P(Scheduling, DecisionsShareTheirContextAndPassesWithStreams) {
  for (const Tiny kind : kKinds) {
    load(kind, {.cache_mb = 2, .chunk_tokens = 24});
    ReplyStream beside = start(some_tokens(30, 5), drawing(100, 3));
    const SharedScoring cold = score_shared(*scheduler_, query(100), "");
    expect_scores(cold, query(100));
    EXPECT_EQ(std::pair(cold.input_tokens, cold.cached_tokens), std::pair(180, 0));
    const SharedScoring warm = score_shared(*scheduler_, query(100, 1), "");
    expect_scores(warm, query(100, 1));
    EXPECT_EQ(warm.cached_tokens, 120);
    EXPECT_EQ(score_shared(*scheduler_, query(0), "").cached_tokens, 20);
    EXPECT_EQ(score_shared(*scheduler_, query(100), "other").cached_tokens, 0);
    EXPECT_EQ(collect(std::move(beside)).ids, wanted(some_tokens(30, 5), drawing(100)));
  }
}

TEST_P(Scheduling, AnyMixInASmallCacheGivesTheSameAnswers) {
  for (const Tiny kind : {Tiny::dense, Tiny::hybrid, Tiny::windowed}) {
    load(kind, {.cache_mb = 2, .host_cache_mb = 1, .chunk_tokens = 50});
    const PreparedQuery prepared = query(90);
    std::vector<std::future<SharedScoring>> decisions;
    std::vector<std::tuple<Tokens, DecodeOptions, std::optional<ReplyStream>>> replies;
    const auto below = [&](int limit) { return static_cast<int>(random_() % limit); };
    for (int i = 0; i < 40; ++i) {
      if (i % 8 == 0)
        decisions.push_back(std::async([&] { return score_shared(*scheduler_, prepared, ""); }));
      const Tokens prompt = some_tokens(below(4) * 40, below(2)) + some_tokens(1 + below(60), below(3));
      const DecodeOptions decode = drawing(1 + below(40), below(5), i);
      replies.emplace_back(prompt, decode, start(prompt, decode, {{40, below(100)}, {80, 120}}));
    }
    for (auto& [prompt, decode, stream] : replies) {
      ReplyStream taken = std::move(*stream);  // cancelled unless it is collected
      if (below(4) > 0) EXPECT_EQ(collect(std::move(taken)).ids, wanted(prompt, decode));
    }
    for (auto& decision : decisions) expect_scores(decision.get(), prepared);
    // Nothing is still held if the longest prompt fits.
    EXPECT_EQ(collect(start(some_tokens(scheduler_->max_context() - 1, 9), drawing(5))).ids.size(), 1);
  }
}

TEST_P(Scheduling, ACacheThatIsTooSmallOrTooLargeIsRefused) {
  EngineOptions long_context = options();
  long_context.max_context = 100000;
  const auto load_with = [&](int cache_mb) {
    const Scheduler scheduler(*test::tiny_architecture(Tiny::hybrid, 2000, 32), test::tiny_weights(),
                              long_context, {.cache_mb = cache_mb});
  };
  EXPECT_THAT([&] { load_with(1); },
              test::throws("--cache-mb must be at least", "100000 tokens and 4 recurrent"));
  EXPECT_THAT([&] { load_with(1 << 30); }, test::throws<DeviceError>("--cache-mb", "does not fit"));
}

}  // namespace
}  // namespace ratoon
