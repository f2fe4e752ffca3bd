// Attention on long contexts, whose keys a GPU splits, in every KV format. The reference is float64 on the
// keys and values that the slots hold.
#include <numeric>

#include "device/cpu/kv_codec.h"
#include "device/kv_split.h"
#include "device/slots.h"
#include "support/devices.h"
#include "support/reference_attention.h"

namespace ratoon {
namespace {

using test::Values;
using Spans = std::vector<AttentionSpan>;

constexpr const char* kFormats[] = {"", "fp8", "tq4"};

class LongAttention : public test::OnTarget {
 protected:
  // The site that runs splits its keys, and reads those of another. Every byte of K and V starts as 255.
  void make(SiteSpec site, const std::string& format = "", bool in_place = false) {
    if (!format.empty()) site.extra["kv_format"] = format;
    AttentionSpec spec;
    spec.add_site("owner", site);
    site.kv_site = "owner";
    site.extra["split_keys"] = "true";
    site_ = spec.add_site("site", site).site("site");
    CallerSlots given;
    if (in_place) {
      kept_.push_back(device_->allocate(slot_tensors(site_, {}, dtype()).q.bytes()));
      given["site"] = {{.q = kept_.back().get()}};
    }
    backend_ = device_->make_attention(spec, given);
    slots_ = slot_tensors(site_, backend_->get_slot_ptrs("site", 0), dtype());
    q_ = random(slots_.q.rows * slots_.q.cols);
    k_ = v_ = Values(slots_.k.rows * kv_cols(), NAN);
    const std::vector<std::uint8_t> garbage(slots_.k.bytes(), 0xff);
    for (void* slot : {slots_.k.data, slots_.v.data}) device_->upload(garbage.data(), slot, garbage.size());
  }

  int kv_cols() const { return site_.num_kv_heads * site_.head_dim; }

  void fill(const std::vector<RowRun>& runs) {
    for (const RowRun run : runs) {
      Values k = random(run.count * kv_cols());
      Values v = random(run.count * kv_cols());
      if (is_quantised(site_)) {
        std::vector<int> rows(run.count);
        std::iota(rows.begin(), rows.end(), run.first);
        const OwnedTensor keys = tensor(k, kv_cols());
        const OwnedTensor values = tensor(v, kv_cols());
        store_kv(*device_, site_, keys, values, slots_, indices(rows));
        k = decoded(slots_.k.slice_rows(run.first, run.count));
        v = decoded(slots_.v.slice_rows(run.first, run.count));
      } else {
        write(k, slots_.k.at(run.first));
        write(v, slots_.v.at(run.first));
      }
      std::ranges::copy(k, &k_[run.first * kv_cols()]);
      std::ranges::copy(v, &v_[run.first * kv_cols()]);
    }
  }

  Values decoded(const Tensor& rows) {
    const KvLayout layout = kv_layout(site_);
    std::vector<std::uint8_t> bytes(rows.bytes());
    device_->download(rows.data, bytes.data(), bytes.size());
    Values values(rows.rows * kv_cols());
    for (int i = 0; i < rows.rows * layout.heads; ++i) {
      float* head = &values[i * layout.head_dim];
      cpu::decode_head(layout, &bytes[i / layout.heads * rows.row_bytes()], i % layout.heads, head);
      if (layout.format == KvFormat::tq4) cpu::unrotate_head(head, layout.head_dim);
    }
    return values;
  }

  void plan(const Spans& spans) {
    write(Values(q_.size(), NAN), slots_.o.data);
    write(q_, slots_.q.data);
    backend_->plan("site", spans, device_->stream());
  }

  void run(const Spans& spans) {
    plan(spans);
    backend_->run("site", 0, spans, device_->stream());
  }

  void expect_output(const Spans& spans) {
    std::vector<double> wanted(q_.size(), NAN);
    const bool in_place = slots_.o.data == slots_.q.data;
    if (in_place) wanted.assign(q_.begin(), q_.end());
    for (const AttentionSpan& span : spans)
      test::attend_exactly(site_, span, q_.data(), k_.data(), v_.data(), wanted.data());
    // With tq4 a GPU also rounds the rotated queries, keys, values and outputs.
    expect_close(read(slots_.o), wanted, kv_layout(site_).format == KvFormat::tq4 ? 5 : 2);
    EXPECT_TRUE(in_place || read(slots_.q) == q_);
  }

  void check(const Spans& spans) {
    run(spans);
    expect_output(spans);
  }

  // The first `count` positions of a sequence that lies in three runs, in 700 rows.
  static std::vector<RowRun> scattered(int count) {
    std::vector<RowRun> runs;
    for (const RowRun run : {RowRun{500, 131}, RowRun{3, 1}, RowRun{10, 480}}) {
      if (count > 0) runs.push_back({run.first, std::min(count, run.count)});
      count -= run.count;
    }
    return runs;
  }

  static SiteSpec causal(int q_heads, int kv_heads, int head_dim, int max_q, int max_kv = 700) {
    SiteSpec site{1, q_heads, kv_heads, head_dim, max_q, max_kv};
    site.causal = true;
    return site;
  }

  SiteSpec site_;
  SlotTensors slots_;
  std::unique_ptr<AttentionBackend> backend_;
  Values q_, k_, v_;
};
RATOON_ON_EVERY_TARGET(LongAttention);

TEST_P(LongAttention, ShortSpansAroundTheCuts) {
  for (const auto& [head_dim, format] : {std::pair{72, ""},
                                         {256, ""},
                                         {8, "fp8"},
                                         {72, "fp8"},
                                         {256, "fp8"},
                                         {64, "tq4"},
                                         {128, "tq4"},
                                         {256, "tq4"}}) {
    SCOPED_TRACE(testing::Message() << "head " << head_dim << " " << format);
    const int kv_heads = head_dim < 128 ? 2 : 1;
    make(causal(2 * kv_heads, kv_heads, head_dim, 9, 631), format, head_dim < 128);
    fill(scattered(257));
    check({{{0, 1}, scattered(128)}, {{1, 1}, scattered(129), true}, {{3, 3}, scattered(257)}});
  }
}

TEST_P(LongAttention, LongSpansWithEveryMask) {
  std::vector<SiteSpec> sites(3, causal(2, 1, 32, 64));
  sites[1].causal = false;
  sites[2].sliding_window = 270;
  for (int i = 0; i < (on_cpu() ? 3 : 9); ++i) {
    SCOPED_TRACE(i);
    make(sites[i % 3], kFormats[(i + i / 3) % 3]);
    fill(scattered(520));
    check({{{0, 36}, scattered(520)}, {{40, 16}, scattered(390)}});
  }
}

TEST_P(LongAttention, LengthsInsteadOfSpans) {
  for (const char* format : kFormats) {
    SCOPED_TRACE(format);
    SiteSpec site = causal(6, 2, 32, 26, 80);
    site.batch_axis = 2;
    make(site, format);
    fill({{0, 67}, {80, 67}});
    plan({});
    backend_->run("site", 0, 13, 67, device_->stream());
    expect_output({{{0, 13}, {{0, 67}}}, {{26, 13}, {{80, 67}}}});
  }
}

TEST_P(LongAttention, PiecesOfSeveralSizes) {
  make(causal(2, 1, 8, 2, 33000));
  fill({{0, 32900}});
  check({{{0, 2}, {{0, 32900}}}});
}

// A lone query's splits go to several threads, and those of many tiles do not.
TEST_P(LongAttention, ThreadsThatShareATileChangeNoBit) {
  if (!on_cpu()) GTEST_SKIP() << "only the CPU promises this";
  SiteSpec site = causal(4, 2, 8, 120);
  site.sliding_window = 300;
  make(site);
  fill(scattered(600));
  run({{{0, 120}, scattered(600)}});
  const Values together = read(slots_.o);
  for (const int row : {0, 31, 32, 75, 76, 119}) {
    run({{{row, 1}, scattered(481 + row)}});
    const Values alone = read(slots_.o.slice_rows(row, 1));
    EXPECT_TRUE(std::equal(alone.begin(), alone.end(), &together[row * alone.size()])) << "row " << row;
  }
}

TEST_P(LongAttention, MoreSpansThanTheScratchHolds) {
  if (on_cpu()) GTEST_SKIP() << "the CPU has no scratch";
  make(causal(512, 1, 8, 24, 200));
  ASSERT_EQ(next_cut(next_cut(0)), 128);  // so 130 keys are three pieces
  ASSERT_LT(partial_rows(site_, dtype()), 3 * 24);
  fill({{0, 130}});
  Spans spans;
  for (int i = 0; i < 24; i += 2) spans.push_back({{i, 2}, {{0, 130}}});
  check(spans);
}

TEST_P(LongAttention, TallTilesThatFillAGpu) {
  if (on_cpu()) GTEST_SKIP() << "the CPU's tiles have one height";
  make(causal(320, 160, 72, 35, 70));
  fill({{0, 66}});
  check({{{0, 34}, {{0, 66}}}});
}

TEST_P(LongAttention, DraftsDoNotChangeARowsBits) {
  for (const auto& [head_dim, window, format] :
       {std::tuple{32, 100, ""}, {256, 1000, ""}, {32, 1000, "fp8"}, {32, 1000, "tq4"}}) {
    SiteSpec site = causal(12, 2, head_dim, 9);
    site.sliding_window = window;
    make(site, format);
    fill(scattered(260));
    for (const int before : {124, 224, 251}) {
      run({{{0, 9}, scattered(before + 9), before == 251}});
      const Values verified = read(slots_.o);
      for (const int i : {0, 3, 4, 8}) {
        run({{{i, 1}, scattered(before + i + 1), i % 2 == 0}});
        const Values decoded = read(slots_.o.slice_rows(i, 1));
        EXPECT_TRUE(std::equal(decoded.begin(), decoded.end(), &verified[i * slots_.o.cols]))
            << "head " << head_dim << " " << format << ", position " << before + i;
      }
    }
  }
}

TEST_P(LongAttention, AGraphFollowsLaterPlans) {
  if (!device_->has_graphs()) GTEST_SKIP() << "this device has no graphs";
  make(causal(2, 1, 64, 4), "tq4");
  fill(scattered(300));
  plan({});
  const auto graph = device_->capture([&] { backend_->run("site", 0, Spans{}, device_->stream()); });
  for (const int keys : {300, 20}) {
    const Spans spans = {{{1, 2}, scattered(keys)}};
    plan(spans);
    graph->replay();
    expect_output(spans);
  }
}

TEST_P(LongAttention, TheFallbackServesASplitPlan) {
  device_->attempt("attention", [] { throw LaunchError("refused"); });
  for (const char* format : kFormats) {
    SCOPED_TRACE(format);
    make(causal(2, 1, 32, 4), format);
    fill(scattered(140));
    check({{{1, 2}, scattered(140)}});
  }
}

TEST(SplitKeys, ScratchIsCountedForAGpuAlone) {
  AttentionSpec spec;
  spec.add_site("site", {.num_layers = 16,
                         .num_q_heads = 24,
                         .num_kv_heads = 4,
                         .head_dim = 256,
                         .max_q_seq = 1024,
                         .max_kv_seq = 262144,
                         .extra = {{"split_keys", "true"}}});
  const auto queries = [&](bool gpu) { return slot_bytes(spec, DType::bfloat16, gpu).queries; };
  EXPECT_EQ(queries(true) - queries(false), std::size_t{16} * 280 * 24 * 258 * sizeof(float));
}

}  // namespace
}  // namespace ratoon
