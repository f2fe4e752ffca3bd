// Sessions against a plain loop that has no drafts, snapshots or graphs.
#include <set>

#include "chat/session_state.h"
#include "ratoon/interrupt.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/tiny_model.h"

namespace ratoon {
namespace {

using test::some_tokens;
using test::throws;
using test::Tiny;
using Tokens = std::vector<Token>;
using Logits = std::vector<float>;

constexpr std::array kFormats = {KvCache::automatic, KvCache::fp8, KvCache::tq4};

Tokens joined(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Random weights accept drafts only by chance, which shared noise at this temperature makes common.
DecodeOptions sampled(int tokens, std::optional<int> drafts, std::uint64_t seed = 1) {
  return {tokens, drafts, {.temperature = 2, .seed = seed}};
}

// Wide enough that an error is a sum of many roundings, and so has a steady size.
std::shared_ptr<const Architecture> architecture(Tiny kind) {
  return test::tiny_architecture(kind, 3, 32, 128);
}

// Reads a prompt cold, then one token at a time.
class PlainLoop {
 public:
  PlainLoop(Tiny kind, EngineOptions options)
      : engine_(*architecture(kind), test::tiny_weights(), (options.cuda_graphs = false, options),
                Engine::Drafts::yes),
        sequence_(engine_.pool()) {}

  Logits read(const Tokens& prompt) {
    sequence_ = Sequence(engine_.pool());
    for (std::span<const Token> rest = prompt; !rest.empty();) {
      const auto chunk = rest.first(std::min<std::size_t>(rest.size(), engine_.limits().rows));
      feed(chunk);
      rest = rest.subspan(chunk.size());
    }
    return engine_.logits().vocabulary(engine_.logits().restore(state_));
  }

  Tokens go_on(int count, const SamplingRule& rule = {}) {
    Tokens reply;
    while (std::ssize(reply) < count) {
      reply.push_back(engine_.logits().draw(engine_.logits().restore(state_), {0, rule, sequence_.length()}));
      feed({&reply.back(), 1});
    }
    return reply;
  }

  Logits drafts() { return draft_logits(engine_, sequence_, state_); }

  // Of two drafts in a chain.
  static Logits draft_logits(Engine& engine, Sequence ahead, const FinalState& state) {
    if (!engine.has_draft_head()) return {};
    // The first guess is forced, since rounding could choose another.
    Draw only_nine;
    only_nine.allowed.resize(ceil_div(engine.limits().vocab, 32));
    only_nine.allowed[0] = 1 << 9;
    engine.draft(ahead, Engine::DraftStart{5, state}, only_nine, 1);
    return engine.logits().vocabulary(engine.draft(ahead, {}, {}, 2));
  }

 private:
  void feed(std::span<const Token> tokens) {
    Pass pass = engine_.new_pass();
    pass.add(sequence_, tokens, {.outputs = 1, .previous = &state_});
    state_ = engine_.fetch(engine_.run(pass).states, 0);
  }

  Engine engine_;
  Sequence sequence_;
  FinalState state_;
};

double distance(const Logits& a, const Logits& b) {
  double squares = 0;
  for (std::size_t i = 0; i < a.size(); ++i) squares += std::pow(a[i] - b.at(i), 2);
  return std::sqrt(squares);
}

// On the CPU, where `cold` is `on_cpu`, this is equality.
void expect_as_near(const Logits& session, const Logits& cold, const Logits& on_cpu) {
  EXPECT_LE(distance(session, on_cpu), 2 * distance(cold, on_cpu));
}

class Sessions : public test::OnTarget {
 protected:
  void SetUp() override {
    OnTarget::SetUp();
    if (on_cpu() && dtype() != DType::float32) GTEST_SKIP() << "the CPU's sessions are tested in float32";
  }

  static EngineOptions options(int context, KvCache format = KvCache::automatic) {
    return {.device = GetParam().device,
            .threads = 2,
            .dtype = dtype(),
            .max_context = context,
            .warm_up = false,
            .kv_cache = format,
            .snapshot_budget_mb = 1};
  }

  static EngineOptions on_the_cpu(EngineOptions options) {
    options.device = "cpu";
    options.dtype = DType::float32;
    options.threads = on_cpu() ? 1 : 0;
    return options;
  }

  static Host host(Tiny kind, const EngineOptions& options) {
    return {*architecture(kind), test::tiny_weights(), options};
  }
};
RATOON_ON_EVERY_TARGET(Sessions);

TEST_P(Sessions, TheFiveGates) {
  for (const KvCache format : kFormats) {
    const EngineOptions chosen = options(4200, format);
    PlainLoop plain(Tiny::hybrid, chosen);
    PlainLoop cpu(Tiny::hybrid, on_the_cpu(chosen));
    Session session = host(Tiny::hybrid, chosen).new_session();
    for (const int length : {9, 128, 512, 4096}) {
      SCOPED_TRACE(testing::Message() << "format " << int(format) << ", " << length << " tokens");
      const Tokens prompt = some_tokens(length, length % 7);
      const DecodeOptions greedy{12, 6, {.temperature = 0}};
      const Logits cold = plain.read(prompt);
      const Logits exact = on_cpu() ? cold : cpu.read(prompt);
      const Tokens wanted = plain.go_on(12);

      // Prefill and decode, streamed, equal the whole loop.
      const Boundary boundary = session.prefill_empty(prompt);
      EXPECT_EQ(session.logits(), cold);
      Tokens streamed;
      const Generation reply = session.decode_spec_stream(greedy, boundary, [&](const YieldedToken& yielded) {
        streamed.push_back(yielded.token);
        return true;
      });
      EXPECT_EQ(reply.tokens, wanted);
      EXPECT_EQ(streamed, wanted);

      // An append equals a cold prefill.
      const int half = length / 2 + 1;
      session.prefill_append(std::span(prompt).subspan(half), half,
                             session.prefill_empty(std::span(prompt).first(half)));
      expect_as_near(session.logits(), cold, exact);
      if (on_cpu()) EXPECT_EQ(session.decode_spec_stream(greedy, session.boundary()).tokens, wanted);

      // So does a prompt that diverges from the held one.
      const int shared = length - length / 8 - 2;
      const Boundary cut = session.truncate_or_restore(shared);
      session.prefill_append(some_tokens(5, 3), shared, cut);
      EXPECT_EQ(session.generate(prompt, {0}).boundary.position(), length);
      expect_as_near(session.logits(), cold, exact);
      if (on_cpu()) EXPECT_EQ(session.generate(prompt, greedy).tokens, wanted);
    }
  }
}

TEST_P(Sessions, ASeedGivesTheSameReplyForAnyNumberOfDrafts) {
  for (const Tiny kind : {Tiny::dense, Tiny::hybrid, Tiny::windowed}) {
    for (const KvCache format : kFormats) {
      // The reply crosses position 128, where a GPU splits the keys.
      const Tokens prompt = some_tokens(110);
      PlainLoop plain(kind, options(300, format));
      plain.read(prompt);
      const Tokens wanted = plain.go_on(40, {.temperature = 2, .seed = 1});
      Session start = host(kind, options(300, format)).new_session();
      start.prefill_empty(prompt);
      Logits after;
      for (int drafts = 0; drafts <= 9; ++drafts) {
        Session session = start.fork();
        const Generation reply =
            session.generate(prompt, sampled(40, drafts < 9 ? std::optional(drafts) : std::nullopt));
        EXPECT_EQ(reply.tokens, wanted);
        if (drafts == 0) after = session.logits();
        EXPECT_EQ(session.logits(), after);
        if (kind == Tiny::hybrid && drafts > 0) EXPECT_LT(reply.verify_steps, 32);
      }
    }
  }
}

TEST_P(Sessions, APromptOfSeveralPassesCanBeCancelledAndGoneOnWith) {
  // On a GPU the reply crosses a position where the keys' splits change size.
  const Tokens prompt = some_tokens(on_cpu() ? 1500 : 32750);
  const EngineOptions chosen = options(static_cast<int>(prompt.size()) + 40);
  const Host model = host(Tiny::hybrid, chosen);
  Session session = model.new_session();
  const Generation stopped =
      session.generate(prompt, {.on_progress = [](const Progress& now) { return now.read_tokens == 0; }});
  EXPECT_EQ(stopped.finish_reason, FinishReason::cancelled);
  EXPECT_EQ(session.tokens(), Tokens(prompt.begin(), prompt.begin() + stopped.read_tokens));
  const Generation rest =
      session.generate(prompt, {.max_tokens = 0, .on_progress = [](const Progress&) { return true; }});
  EXPECT_EQ(stopped.read_tokens + rest.read_tokens, prompt.size());

  PlainLoop cold(Tiny::hybrid, chosen);
  PlainLoop cpu(Tiny::hybrid, on_the_cpu(chosen));
  expect_as_near(session.logits(), cold.read(prompt), cpu.read(prompt));
  const SessionState& held = *model.shared()->sessions[0];
  expect_as_near(PlainLoop::draft_logits(model.shared()->engine, held.sequence, held.final_state),
                 cold.drafts(), cpu.drafts());
  const Tokens wanted = session.fork().generate(prompt, sampled(30, 0)).tokens;
  for (const int drafts : {1, 5, 8})
    EXPECT_EQ(session.fork().generate(prompt, sampled(30, drafts)).tokens, wanted);

  // Going back reads from the start of the pass that held the place.
  const Tokens shorter(prompt.begin(), prompt.begin() + stopped.read_tokens + 7);
  EXPECT_EQ(session.generate(shorter, {0}).read_tokens, 7);
}

TEST_P(Sessions, OneThatIsCutBackAndCancelledAtOnceStillHasItsLogits) {
  const Host model = host(Tiny::dense, options(100));
  Tokens prompt = some_tokens(40);
  Session session = model.new_session(), cold = model.new_session();
  session.prefill_empty(prompt);
  prompt[20] = prompt[20] == 1 ? 2 : 1;
  session.generate(prompt, {.on_progress = [](const Progress&) { return false; }});
  ASSERT_EQ(session.tokens(), Tokens(prompt.begin(), prompt.begin() + 20));
  const Logits logits = session.logits();
  cold.prefill_empty(some_tokens(40));
  cold.truncate_or_restore(20);
  EXPECT_EQ(logits, cold.logits());
}

TEST_P(Sessions, AnInterruptionAnywhereLosesNothingThatWasRead) {
  struct Stopped : std::exception {};
  for (const Tiny kind : {Tiny::dense, Tiny::hybrid}) {
    const Host model = host(kind, options(100));
    const Tokens prompt = some_tokens(12);
    const auto begun = [&] {
      Session session = model.new_session();
      session.prefill_empty(std::span(prompt).first(7));
      return session;
    };
    const Tokens wanted = joined(prompt, begun().generate(prompt, sampled(6, 2)).tokens);

    for (int checks = 0;; ++checks) {
      Session session = begun();
      try {
        const Interruptible scope([left = checks]() mutable {
          if (left-- == 0) throw Stopped();
        });
        session.generate(prompt, sampled(6, 2));
        EXPECT_GT(checks, 2);
        break;
      } catch (const Stopped&) {
        const Tokens held = session.tokens();
        ASSERT_GE(held.size(), 7) << checks;
        session.generate(held.size() > prompt.size() ? held : prompt,
                         sampled(static_cast<int>(wanted.size() - std::max(held.size(), prompt.size())), 2));
        ASSERT_EQ(session.tokens(), wanted) << checks;
      }
    }
  }
}

TEST_P(Sessions, StreamsThatTakeTurnsGiveWhatEachDoesAlone) {
  const Host model = host(Tiny::hybrid, options(200));
  Session first = model.new_session(), second = model.new_session();
  const Tokens wanted = first.generate(some_tokens(9), sampled(40, 4)).tokens;
  TokenStream one = first.stream(sampled(40, 4), first.truncate_or_restore(9));
  TokenStream other = second.stream(sampled(40, 1), second.prefill_empty(some_tokens(9)));
  Tokens streamed;
  while (!other.next().empty()) {
    streamed = joined(streamed, one.next());
    ASSERT_EQ(first.tokens(), joined(some_tokens(9), streamed));
  }
  EXPECT_EQ(other.reply().tokens, wanted);
  EXPECT_EQ(other.reply().finish_reason, FinishReason::length);
  EXPECT_EQ(joined(streamed, first.generate(first.tokens(), sampled(40 - streamed.size(), 0)).tokens),
            wanted);
}

TEST_P(Sessions, PenaltiesAndFiltersDoNotDependOnDrafts) {
  Session start = host(Tiny::hybrid, options(300)).new_session();
  DecodeOptions chosen{60, 0, {1.2, 50, 0.1, 2, 90, 0.98, 0.01, 3}};
  start.prefill_empty(some_tokens(20));
  const Tokens wanted = start.fork().generate(some_tokens(20), chosen).tokens;
  EXPECT_EQ(std::set(wanted.begin(), wanted.end()).size(), 60);
  chosen.draft_tokens = 5;
  const Generation drafted = start.generate(some_tokens(20), chosen);
  EXPECT_EQ(drafted.tokens, wanted);
  EXPECT_GT(drafted.accepted_tokens, 0);
}

TEST_P(Sessions, TheStateStandsAtTheLastTokenYielded) {
  Session start = host(Tiny::hybrid, options(300)).new_session();
  const Tokens prompt = some_tokens(20);
  start.prefill_empty(prompt);
  const Generation whole = start.fork().generate(prompt, sampled(16, 8));
  ASSERT_GE(whole.accepted_tokens, 5);
  for (int count = 1; count < 16; ++count) {
    Session exact = start.fork();
    exact.generate(prompt, sampled(count, 0));
    const auto check = [&](const DecodeOptions& chosen, const TokenCallback& callback, FinishReason reason) {
      Session session = start.fork();
      try {
        EXPECT_EQ(session.generate(prompt, chosen, callback).finish_reason, reason);
      } catch (const std::logic_error&) {
        EXPECT_EQ(reason, FinishReason::cancelled);
      }
      EXPECT_EQ(session.tokens(), exact.tokens());
      EXPECT_EQ(session.generate(exact.tokens(), sampled(16 - count, 3)).tokens,
                Tokens(whole.tokens.begin() + count, whole.tokens.end()));
    };
    check(sampled(count, 8), {}, FinishReason::length);
    check(
        sampled(16, 8), [left = count](const YieldedToken&) mutable { return --left > 0; },
        FinishReason::cancelled);
    check(
        sampled(16, 8),
        [left = count](const YieldedToken&) mutable {
          return --left > 0 ? true : throw std::logic_error("stop");
        },
        FinishReason::cancelled);
    const Token last = whole.tokens[count - 1];
    if (std::ranges::find(whole.tokens, last) - whole.tokens.begin() < count - 1) continue;
    DecodeOptions ending = sampled(16, 8);
    ending.end_tokens = {last};
    check(ending, {}, FinishReason::stop);
  }
}

TEST_P(Sessions, AnyHistoryEqualsAColdRun) {
  for (const auto& [kind, format] : {std::pair{Tiny::dense, KvCache::automatic},
                                     {Tiny::hybrid, KvCache::automatic},
                                     {Tiny::hybrid, KvCache::fp8},
                                     {Tiny::hybrid, KvCache::tq4},
                                     {Tiny::windowed, KvCache::automatic}}) {
    const EngineOptions chosen = options(400, format);
    const Host model = host(kind, chosen);
    PlainLoop cold(kind, chosen);
    PlainLoop cpu(kind, on_the_cpu(chosen));
    const auto below = [&](int limit) { return static_cast<int>(random_() % limit); };
    {
      std::vector<Session> sessions;
      sessions.push_back(model.new_session());
      for (int step = 0; step < 50; ++step) {
        const int index = below(static_cast<int>(sessions.size()));
        Session& session = sessions[index];
        Tokens expected = session.tokens();
        const int length = static_cast<int>(expected.size());
        const int action = length == 0 ? 0 : length > 200 ? 3 : below(5);
        if (action == 0) {
          const Tokens suffix = some_tokens(1 + below(70), step);
          session.prefill_append(suffix, length, session.boundary());
          expected = joined(expected, suffix);
        } else if (action <= 2) {
          const int wanted = action == 1 ? 99 : 1 + below(9);
          session.decode_spec_stream(sampled(12, below(9), step), session.boundary(),
                                     [&](const YieldedToken& yielded) {
                                       expected.push_back(yielded.token);
                                       return std::ssize(expected) < length + wanted;
                                     });
        } else if (action == 3) {
          expected.resize(session.truncate_or_restore(below(length + 1)).position());
        } else if (sessions.size() < 3) {
          sessions.push_back(session.fork());
        } else {
          session = sessions[(index + 1) % 3].fork();
          expected = sessions[(index + 1) % 3].tokens();
        }
        ASSERT_EQ(sessions[index].tokens(), expected);
        if (expected.empty()) continue;
        const Logits exact = cpu.read(expected);
        expect_as_near(sessions[index].logits(), cold.read(expected), exact);
        for (const SessionState* held : model.shared()->sessions) {
          if (held->tokens != expected) continue;
          expect_as_near(PlainLoop::draft_logits(model.shared()->engine, held->sequence, held->final_state),
                         cold.drafts(), cpu.drafts());
        }
      }
    }
    Engine& engine = model.shared()->engine;
    EXPECT_EQ(engine.pool().available(), 400 + engine.limits().rows);
    if (kind == Tiny::hybrid) EXPECT_EQ(engine.states()->available(), engine.cache_shape().states);
  }
}

TEST_P(Sessions, NoRequestCapturesAGraphAfterWarmingUp) {
  if (!device_->has_graphs()) GTEST_SKIP() << "this device has no graphs";
  EngineOptions warm = options(900);
  warm.warm_up = true;
  const Host model = host(Tiny::hybrid, warm);
  const int captures = model.status().graphs.captures;
  EXPECT_EQ(model.new_session().generate(some_tokens(700), sampled(30, 4)).tokens,
            host(Tiny::hybrid, options(900)).new_session().generate(some_tokens(700), sampled(30, 0)).tokens);
  EXPECT_EQ(model.status().graphs.captures, captures);
  EXPECT_THAT(model.status().fallbacks, testing::IsEmpty());
}

TEST_P(Sessions, BadInputLeavesTheSessionAsItWas) {
  const Host model = host(Tiny::hybrid, options(40));
  Session session = model.new_session();
  EXPECT_THAT([&] { session.decode_spec_stream({}, session.boundary()); }, throws("at least one token"));
  const Boundary old = session.prefill_empty(some_tokens(9));
  const Boundary now = session.prefill_append(some_tokens(21), 9, old);
  const Logits before = session.logits();
  const auto refused = [](const std::function<void()>& call, const char* words) {
    EXPECT_THAT(call, throws(words));
  };
  refused([&] { session.prefill_append(Tokens{1}, 9, old); }, "stale");
  refused([&] { session.decode_spec_stream({}, session.fork().boundary()); }, "another session");
  refused([&] { session.prefill_append(Tokens{1}, 31, now); },
          "start_pos must be the boundary's position, 30");
  refused([&] { session.prefill_append(Tokens{1, test::kTinyVocab}, 30, now); }, "token 101");
  refused([&] { session.prefill_empty(Tokens{-1}); }, "token -1");
  refused([&] { session.prefill_append(some_tokens(11), 30, now); }, "41 tokens, over the context of 40");
  refused([&] { session.generate(some_tokens(40, 1)); }, "no room for a reply");
  refused([&] { session.truncate_or_restore(31); }, "from 0 to the session's 30 tokens");
  refused([&] { session.generate(Tokens{1}, {.draft_tokens = 9}); }, "draft_tokens must be from 0 to 8");
  refused([&] { session.generate(Tokens{1}, {.sampling = {.top_p = NAN}}); }, "top_p");
  EXPECT_THAT(
      [&] {
        for (std::vector<Session> forks;;) forks.push_back(session.fork());
      },
      throws<CapacityError>("snapshot_budget_mb"));
  EXPECT_EQ(session.logits(), before);

  const Generation reply = session.decode_spec_stream(sampled(99, 8), now, [&](const YieldedToken&) {
    refused([&] { session.logits(); }, "callback");
    return true;
  });
  EXPECT_EQ(std::pair(reply.boundary.position(), reply.finish_reason), std::pair(40, FinishReason::length));
  refused([&] { session.decode_spec_stream({}, reply.boundary); }, "context of 40 tokens is full");
  EXPECT_EQ(session.generate(some_tokens(9), sampled(3, 2)).tokens.size(), 3);
}

TEST(Drafts, FollowTheLongestRecentMatch) {
  EXPECT_EQ(look_up_drafts(Tokens{1, 2, 3, 4, 9, 2, 3, 7, 1, 2}, 3, 3), (Tokens{4, 9, 2}));
  EXPECT_EQ(look_up_drafts(Tokens{5, 6, 5}, 6, 5), (Tokens{5, 6, 5, 6, 5}));
  EXPECT_EQ(look_up_drafts(Tokens{1, 2, 3}, 2, 4), Tokens{});
}

TEST(Drafts, GrowWithAcceptanceAndAreTriedAgainAfterAPause) {
  DraftPolicy policy;
  for (int i = 0; i < 10; ++i) policy.record(4, 4);
  EXPECT_EQ(policy.choose(0.06), kMaxDrafts);
  for (int i = 0; i < 60; ++i) policy.record(4, 0);
  EXPECT_EQ(policy.choose(0.16), 0);
  for (int i = 0; i < 30; ++i) policy.record(0, 0);
  EXPECT_GT(policy.choose(0.16), 0);
}

TEST(Snapshots, ACallersBoundaryOutlivesALongReply) {
  Snapshots snapshots;
  const auto add = [&](int position, bool asked) {
    snapshots.add({.position = position, .asked = asked});
    if (snapshots.size() > 8) snapshots.thin(position);
  };
  for (int position = 8000; position < 100000; position += 8000) add(position, false);
  add(100000, true);
  for (int position = 100003; position < 120000; position += 512) add(position, position == 100003);
  EXPECT_EQ(snapshots.nearest(100001).position, 100000);
}

TEST(Snapshots, ThinWithAge) {
  Snapshots snapshots;
  for (int position = 100; position <= 10000; position += 100) {
    snapshots.add({position});
    if (snapshots.size() > 8) snapshots.thin(position);
  }
  // Going back costs no more than a few times the distance.
  for (const int back : {50, 300, 1000, 3000})
    EXPECT_GE(snapshots.nearest(10000 - back).position, 10000 - 3 * back);
}

}  // namespace
}  // namespace ratoon
