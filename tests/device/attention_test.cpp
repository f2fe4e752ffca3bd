// Ratoon's backends against float64, with NaN in every row that a call may not read.
#include "device/slots.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/reference_attention.h"

namespace ratoon {
namespace {

using test::Values;
using Spans = std::vector<AttentionSpan>;

enum class Storage { backend, caller, caller_in_place };

class Attention : public test::OnTarget {
 protected:
  void make(const SiteSpec& site, Storage storage = Storage::backend) {
    AttentionSpec spec;
    site_ = spec.add_site("site", site).site("site");
    CallerSlots given;
    const SlotTensors shapes = slot_tensors(site_, {}, dtype());
    const auto own = [&](const Tensor& shape) {
      return kept_.emplace_back(device_->allocate(shape.bytes())).get();
    };
    for (int i = 0; i < site.num_layers && storage != Storage::backend; ++i) {
      given["site"].push_back({own(shapes.q), own(shapes.k), own(shapes.v),
                               storage == Storage::caller ? own(shapes.o) : nullptr});
    }
    backend_ = device_->make_attention(spec, given);
    slots_ = slot_tensors(site_, backend_->get_slot_ptrs("site", layer()), dtype());
    if (storage != Storage::backend) EXPECT_EQ(slots_.k.data, given["site"].back().k);
    EXPECT_EQ(slots_.o.data == slots_.q.data, storage == Storage::caller_in_place);
  }

  int layer() const { return site_.num_layers - 1; }

  // Fills the spans' rows at random, and returns the output that they should give.
  std::vector<double> fill(const Spans& spans, int state_keys = 1 << 30) {
    Values q(slots_.q.rows * slots_.q.cols, NAN);
    Values k(slots_.k.rows * slots_.k.cols, NAN);
    Values v = k;
    write(q, slots_.o.data);
    const auto randomise = [&](Values& values, RowRun run, int cols) {
      std::ranges::copy(random(run.count * cols), &values[run.first * cols]);
    };
    for (const AttentionSpan& span : spans) {
      randomise(q, span.queries, slots_.q.cols);
      for (const RowRun run : span.keys) randomise(k, run, slots_.k.cols);
      for (const RowRun run : span.keys) randomise(v, run, slots_.v.cols);
    }
    write(q, slots_.q.data);
    write(k, slots_.k.data);
    write(v, slots_.v.data);
    std::vector<double> wanted(q.size(), NAN);
    for (const AttentionSpan& span : spans) {
      test::attend_exactly(site_, span, q.data(), k.data(), v.data(), wanted.data(), state_keys);
    }
    return wanted;
  }

  // One rounding for the weights, which tensor cores take in 16 bits, and one for the output.
  void expect_output(const std::vector<double>& wanted) { expect_close(read(slots_.o), wanted, 2); }

  void check_lengths(int q_seq, int kv_seq, int state_nk = 1) {
    Spans entries;
    for (int i = 0; i < site_.batch_axis; ++i) {
      entries.push_back({{i * site_.max_q_seq, q_seq}, {{i * *site_.max_kv_seq, kv_seq}}});
    }
    const auto wanted = fill(entries, site_.state_masked() ? state_nk : kv_seq);
    EXPECT_EQ(backend_->run("site", layer(), q_seq, kv_seq, device_->stream(), state_nk), slots_.o.data);
    expect_output(wanted);
  }

  void run(const Spans& spans) {
    backend_->plan("site", spans, device_->stream());
    backend_->run("site", layer(), spans, device_->stream());
  }

  // A prefix in two runs, branches on it, a branch on a branch, and a sequence apart.
  static Spans tree(bool short_tile = false) {
    return {{{0, 70}, {{100, 67}, {0, 3}}, short_tile},
            {{70, 1}, {{100, 67}, {0, 3}, {5, 1}}, short_tile},
            {{72, 16}, {{100, 67}, {0, 3}, {10, 16}}, short_tile},
            {{88, 2}, {{100, 67}, {0, 3}, {10, 9}, {99, 1}, {30, 1}}, short_tile},
            {{95, 5}, {{170, 130}}, short_tile}};
  }

  SiteSpec site_;
  SlotTensors slots_;
  std::unique_ptr<AttentionBackend> backend_;
};
RATOON_ON_EVERY_TARGET(Attention);

std::vector<SiteSpec> with_every_mask(const SiteSpec& site) {
  std::vector<SiteSpec> sites(5, site);
  sites[1].causal = true;
  sites[2].sliding_window = 9;
  sites[3].sliding_window = 66;
  sites[3].window_right = 3;
  sites[4].extra = {{"kernel", "state_masked"}};
  return sites;
}

TEST_P(Attention, EveryMaskHeadSizeAndStorage) {
  for (const int head_dim : {32, 48, 64, 72, 128, 256}) {
    int mask = 0;
    for (const SiteSpec& site : with_every_mask({2, 4, 2, head_dim, 12, 90})) {
      ++mask;
      for (const Storage storage : {Storage::backend, Storage::caller, Storage::caller_in_place}) {
        SCOPED_TRACE(testing::Message()
                     << "head " << head_dim << ", mask " << mask << ", storage " << int(storage));
        make(site, storage);
        check_lengths(9, 75, 41);
      }
    }
  }
}

TEST_P(Attention, LengthsAcrossTileEdges) {
  for (const SiteSpec& site : with_every_mask({1, 3, 1, 8, 140, 200})) {
    make(site);
    for (const auto& [q_seq, kv_seq] : {std::pair{1, 1}, {1, 129}, {43, 64}, {65, 65}, {140, 200}}) {
      SCOPED_TRACE(testing::Message() << q_seq << " on " << kv_seq);
      check_lengths(q_seq, kv_seq, (kv_seq + 1) / 2);
    }
  }
}

TEST_P(Attention, BatchedCrossAttentionWithItsOwnScale) {
  make({.num_layers = 1,
        .num_q_heads = 2,
        .num_kv_heads = 2,
        .head_dim = 72,
        .max_q_seq = 135,
        .max_kv_seq = 9,
        .batch_axis = 3,
        .scale = 0.05F});
  check_lengths(131, 7);
}

TEST_P(Attention, WindowsAtTheirExtremes) {
  for (const int window : {0, INT_MAX}) {
    make({.num_layers = 1,
          .num_q_heads = 1,
          .num_kv_heads = 1,
          .head_dim = 8,
          .max_q_seq = 70,
          .sliding_window = window,
          .window_right = window});
    check_lengths(70, 70);
  }
}

TEST_P(Attention, SpansOverScatteredRows) {
  for (const int head_dim : {32, 128, 256}) {
    for (const SiteSpec& site : with_every_mask({1, 3, 1, head_dim, 101, 300})) {
      if (site.state_masked() || (head_dim > 32 && !site.causal)) continue;
      make(site);
      const auto wanted = fill(tree());
      run(tree());
      expect_output(wanted);
    }
  }
}

TEST_P(Attention, NeitherTileNorSplitChangesABit) {
  make({.num_layers = 1,
        .num_q_heads = 6,
        .num_kv_heads = 1,
        .head_dim = 16,
        .max_q_seq = 101,
        .max_kv_seq = 300,
        .causal = true});
  fill(tree());
  const auto output_of = [&](const Spans& spans, int rows) {
    write(Values(slots_.o.rows * slots_.o.cols), slots_.o.data);
    run(spans);
    return read(slots_.o.top(rows));
  };
  EXPECT_EQ(output_of(tree(), 101), output_of(tree(true), 101));
  EXPECT_EQ(output_of(tree(), 70),
            output_of({{{0, 13}, {{100, 13}}}, {{13, 57}, {{100, 20}, {120, 47}, {0, 3}}}}, 70));
}

TEST_P(Attention, MoreTilesThanProcessors) {
  make({.num_layers = 1,
        .num_q_heads = 2,
        .num_kv_heads = 2,
        .head_dim = 8,
        .max_q_seq = 400,
        .causal = true});
  Spans spans;
  for (int i = 0; i < 400; ++i) spans.push_back({{i, 1}, {{i / 8 * 8, i % 8 + 1}}, i % 2 == 0});
  const auto wanted = fill(spans);
  run(spans);
  expect_output(wanted);
}

TEST_P(Attention, AGraphFollowsLaterPlans) {
  if (!device_->has_graphs()) GTEST_SKIP() << "this device has no graphs";
  make({.num_layers = 1,
        .num_q_heads = 2,
        .num_kv_heads = 1,
        .head_dim = 64,
        .max_q_seq = 101,
        .max_kv_seq = 300,
        .causal = true});
  ASSERT_TRUE(backend_->replayable());
  backend_->plan("site", {}, device_->stream());
  const auto graph = device_->capture([&] { backend_->run("site", 0, Spans{}, device_->stream()); });
  const auto wanted = fill(tree());
  backend_->plan("site", tree(), device_->stream());
  graph->replay();
  expect_output(wanted);
}

TEST_P(Attention, SitesShareSlotsAsDeclared) {
  AttentionSpec spec;
  spec.add_site("encoder", {3, 4, 2, 16, 20});
  spec.add_site("expert", {.num_layers = 2,
                           .num_q_heads = 8,
                           .num_kv_heads = 2,
                           .head_dim = 16,
                           .max_q_seq = 5,
                           .kv_site = "encoder",
                           .share_q = true});
  const auto backend = make_attention_backend(spec, {GetParam().device, dtype()});
  EXPECT_THAT(backend->sites(), testing::ElementsAre("encoder", "expert"));
  EXPECT_EQ(std::tuple(backend->num_q_heads("expert"), backend->num_kv_heads("expert"),
                       backend->head_dim("expert")),
            std::tuple(8, 2, 16));
  const auto slots = [&](const char* site, int layer) { return backend->get_slot_ptrs(site, layer); };
  EXPECT_NE(slots("encoder", 0).q, slots("encoder", 1).q);
  EXPECT_NE(slots("encoder", 0).k, slots("encoder", 1).k);
  EXPECT_EQ(slots("expert", 0).q, slots("expert", 1).q);
  EXPECT_EQ(slots("expert", 1).v, slots("encoder", 1).v);
  const SlotPtrs before = slots("expert", 1);
  EXPECT_EQ(backend->run("expert", 1, 5, 20, device_->stream()), before.o);
  EXPECT_EQ(slots("expert", 1).k, before.k);
  EXPECT_THAT(read({before.o, dtype(), 5, 8 * 16}), testing::Each(0));
}

TEST(AttentionErrors, BadSitesAreRefused) {
  const auto refused = [](auto change, const char* words) {
    SiteSpec site{2, 4, 2, 16, 8};
    AttentionSpec spec;
    spec.add_site("first", site);
    change(site);
    EXPECT_THAT([&] { spec.add_site("second", site); }, test::throws(words));
    EXPECT_EQ(spec.sites().size(), 1);
  };
  refused([](SiteSpec& s) { s.num_kv_heads = 8; }, "num_kv_heads (8) must not exceed num_q_heads (4)");
  refused([](SiteSpec& s) { s.num_kv_heads = 3; }, "must be a multiple of num_kv_heads (3)");
  refused([](SiteSpec& s) { s.num_kv_heads = 0; }, "num_kv_heads must be at least 1");
  refused([](SiteSpec& s) { s.head_dim = 20; }, "head_dim must be a multiple of 8");
  refused([](SiteSpec& s) { s.max_q_seq = s.batch_axis = INT_MAX; }, "must be at most");
  refused([](SiteSpec& s) { s.sliding_window = -1; }, "sliding_window");
  refused([](SiteSpec& s) { s.window_right = 1; }, "window_right");
  refused([](SiteSpec& s) { s.scale = NAN; }, "scale");
  refused([](SiteSpec& s) { s.kv_site = "third"; }, "the sites are: first");
  refused([](SiteSpec& s) { s.kv_site = "first", s.head_dim = 8; }, "head_dim must be 16");
  EXPECT_THAT([] { AttentionSpec().add_site("a", {1, 1, 1, 8, 1}).add_site("a", {1, 1, 1, 8, 1}); },
              test::throws("already added"));
}

TEST(AttentionErrors, BadCallsAreRefused) {
  AttentionSpec spec;
  spec.add_site(
      "causal",
      {.num_layers = 2, .num_q_heads = 1, .num_kv_heads = 1, .head_dim = 8, .max_q_seq = 8, .causal = true});
  spec.add_site("state", {.num_layers = 1,
                          .num_q_heads = 1,
                          .num_kv_heads = 1,
                          .head_dim = 8,
                          .max_q_seq = 8,
                          .extra = {{"kernel", "state_masked"}}});
  const auto backend = make_attention_backend(spec);
  const auto refused = [](const std::function<void()>& call, const char* words) {
    EXPECT_THAT(call, test::throws(words));
  };
  refused([&] { backend->run("other", 0, 1); }, "the sites are: causal, state");
  refused([&] { backend->get_slot_ptrs("causal", 2); }, "layer must be from 0 to 1, not 2");
  refused([&] { backend->run("causal", 0, 9); }, "q_seq must be from 1 to 8, not 9");
  refused([&] { backend->run("causal", 0, 1, 0); }, "kv_seq must be from 1 to 8, not 0");
  refused([&] { backend->run("causal", 0, 4, 3); }, "as many keys as queries");
  refused([&] { backend->run("state", 0, 4); }, "state_nk is required");
  refused([&] { backend->run("state", 0, 4, 5, nullptr, 6); }, "state_nk must be from 1 to 5, not 6");
  refused([&] { backend->plan("state", {}); }, "state-masked");
  refused([&] { backend->plan("causal", Spans{{{0, 1}, {{7, 2}}}}); }, "a run of keys");
  refused([&] { backend->plan("causal", Spans{{{0, 2}, {{0, 2}}}, {{1, 1}, {{0, 1}}}}); },
          "must not overlap");
  refused([&] { backend->run("causal", 0, Spans{{{0, 1}, {{0, 1}}}}); }, "given to plan");
  refused([&] { make_attention_backend(spec, {.slots = {{"causal", {{}}}}}); }, "for 2 layers, not 1");
  refused([&] { make_attention_backend(spec, {.slots = {{"state", {{}}}}}); }, "slot q must be a pointer");
}

}  // namespace
}  // namespace ratoon
