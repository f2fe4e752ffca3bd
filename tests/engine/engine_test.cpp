#include "device/slots.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/reference_attention.h"
#include "support/tiny_model.h"

namespace ratoon {
namespace {

using test::some_tokens;
using test::tiny_engine;
using testing::HasSubstr;

// Log-probabilities after `count` tokens, computed `chunk` at a time.
std::vector<double> predict(Engine& engine, int count, int chunk = 1000) {
  const std::vector<Token> tokens = some_tokens(count);
  Sequence sequence(engine.pool());
  for (std::span<const Token> rest = tokens;; rest = rest.subspan(chunk)) {
    const bool last = std::ssize(rest) <= chunk;
    Pass pass = engine.new_pass();
    pass.add(sequence, last ? rest : rest.first(chunk), {.outputs = last ? 1 : 0});
    for (Token token = 0; last && token < test::kTinyVocab; ++token) pass.pick({0, token, true});
    std::vector<double> values;
    for (const PickValue& value : engine.run(pass).picks) values.push_back(value.log_probability);
    if (last) return values;
  }
}

class Engines : public test::OnTarget {
 protected:
  static EngineOptions options() {
    return {.device = GetParam().device, .threads = 2, .dtype = dtype(), .warm_up = false};
  }

  // Some twenty roundings lie between a token and a logit.
  static auto near(const std::vector<double>& wanted) {
    return testing::Pointwise(testing::DoubleNear(20 * rounding()), wanted);
  }
};
RATOON_ON_EVERY_TARGET(Engines);

TEST_P(Engines, AgreeWithTheCpuInFloat32HoweverThePromptIsSplit) {
  for (const test::Tiny kind : {test::Tiny::dense, test::Tiny::windowed}) {
    const auto engine = tiny_engine(options(), 2, kind);
    const std::vector<double> whole = predict(*engine, 90);
    EXPECT_THAT(whole, near(predict(*tiny_engine({.device = "cpu", .threads = 1}, 2, kind), 90)));
    double total = 0;
    for (const double value : whole) total += std::exp(value);
    EXPECT_NEAR(total, 1, 1e-5);
    EXPECT_EQ(predict(*engine, 90), whole);
    const std::vector<double> split = predict(*engine, 90, 7);
    EXPECT_THAT(split, near(whole));
    if (on_cpu() || dtype() == DType::float32) EXPECT_EQ(split, whole);
  }
}

TEST_P(Engines, AKernelThatCannotBeLaunchedFallsBackForGood) {
  EngineOptions plain = options();
  plain.fused_kernels.emplace();
  const std::vector<double> wanted = predict(*tiny_engine(plain), 20);
  const auto engine = tiny_engine(options());
  for (const std::string& kernel : engine->status().fused_kernels) {
    EXPECT_THAT(engine->status().fused_kernels, testing::Contains(kernel));
    engine->device().inject_launch_failure(kernel);
    EXPECT_THAT(predict(*engine, 20 + 16 * std::ssize(engine->status().fallbacks)),
                testing::SizeIs(wanted.size()));
    EXPECT_THAT(engine->status().fused_kernels, testing::Not(testing::Contains(kernel)));
    EXPECT_THAT(engine->status().fallbacks.at(kernel),
                HasSubstr(on_cpu() ? "injected" : "cannot be launched"));
  }
  EXPECT_EQ(predict(*engine, 20), wanted);
  EXPECT_EQ(tiny_engine(options())->status().fused_kernels.size(), 4);
}

TEST_P(Engines, AQuantisedCacheReportsThePlainRope) {
  EngineOptions quantised = options();
  quantised.kv_cache = KvCache::fp8;
  EXPECT_THAT(tiny_engine(quantised)->status().fused_kernels,
              testing::ElementsAre("rmsnorm", "swiglu", "residual_norm"));
}

TEST_P(Engines, AttentionFallsBackToThePlainKernel) {
  const auto engine = tiny_engine(options());
  if (engine->status().attention != "tensor_core") GTEST_SKIP() << "this is already the plain kernel";
  engine->device().inject_launch_failure("attention");
  EXPECT_THAT(predict(*engine, 90), near(predict(*tiny_engine(options()), 90)));
  EXPECT_EQ(engine->status().attention, "plain");
  EXPECT_THAT(engine->status().fallbacks.at("attention"), HasSubstr("cannot be launched"));
}

TEST_P(Engines, DeltaNetFallsBackFromChunksToRows) {
  if (on_cpu() || dtype() == DType::float32) GTEST_SKIP() << "this already runs by rows";
  const auto engine = tiny_engine(options(), 2, test::Tiny::hybrid);
  engine->device().inject_launch_failure("delta_chunked");
  EXPECT_THAT(predict(*engine, 90), near(predict(*tiny_engine(options(), 2, test::Tiny::hybrid), 90)));
  EXPECT_THAT(engine->status().fallbacks.at("delta_chunked"), HasSubstr("cannot be launched"));
}

TEST_P(Engines, GraphsChangeNoBitAndKeepTheirLimits) {
  if (!device_->has_graphs()) GTEST_SKIP() << "this device has no graphs";
  EngineOptions limited = options();
  limited.max_graphs = 2;
  EngineOptions direct = options();
  direct.cuda_graphs = false;
  const auto graphed = tiny_engine(limited);
  const auto plain = tiny_engine(direct);
  for (const int count : {20, 31, 40, 17, 100, 18, 33})
    EXPECT_EQ(predict(*graphed, count), predict(*plain, count));
  const GraphStats stats = graphed->status().graphs;
  EXPECT_EQ(std::tuple(stats.captures, stats.replays, stats.evictions, stats.entries),
            std::tuple(4, 3, 2, 2));
  EXPECT_EQ(plain->status().graphs.captures, 0);

  graphed->device().inject_launch_failure("graphs");
  EXPECT_EQ(predict(*graphed, 200), predict(*plain, 200));
  EXPECT_EQ(predict(*graphed, 33), predict(*plain, 33));
  EXPECT_FALSE(graphed->status().cuda_graphs);
  EXPECT_THAT(graphed->status().fallbacks.at("graphs"), HasSubstr("capture"));
}

TEST_P(Engines, WarmingUpFillsTheGraphBudgetAndNoMore) {
  if (!device_->has_graphs()) GTEST_SKIP() << "this device has no graphs";
  EngineOptions warm = options();
  warm.warm_up = true;
  warm.graph_budget_mb = 1;
  const auto engine = tiny_engine(warm);
  const GraphStats before = engine->status().graphs;
  EXPECT_THAT(before.bytes, testing::AllOf(testing::Gt(1 << 19), testing::Le(1 << 20)));
  EXPECT_EQ(predict(*engine, 30), predict(*tiny_engine(options()), 30));
  EXPECT_EQ(engine->status().graphs.captures, before.captures);
}

// Keeps its slots on the engine's device, and computes on the host.
class OutsideBackend final : public AttentionBackend {
 public:
  OutsideBackend(const AttentionSpec& spec, const AttentionOptions& options, int& calls)
      : AttentionBackend(spec),
        device_(open_device(options.device, options.dtype, 1)),
        slots_(*device_, spec, {}),
        calls_(calls) {}

  Device* engine_device = nullptr;

 private:
  SlotPtrs slots(std::string_view site, int layer) const override { return slots_.at(site, layer); }

  void* attend(std::string_view site, int layer, int q_seq, int kv_seq, int /*state_nk*/,
               Stream stream) override {
    return attend_spans(site, layer, {{{{0, q_seq}, {{0, kv_seq}}}}}, stream);
  }

  void* attend_spans(std::string_view name, int layer, std::span<const AttentionSpan> spans,
                     Stream /*stream*/) override {
    ++calls_;
    const SiteSpec& site = spec().site(name);
    const SlotTensors tensors = slot_tensors(site, slots(name, layer), DType::float32);
    const auto fetch = [&](const Tensor& slot) {
      std::vector<float> values(slot.bytes() / sizeof(float));
      engine_device->download(slot.data, values.data(), slot.bytes());
      return values;
    };
    std::vector<float> q = fetch(tensors.q);
    std::vector<double> out(q.size());
    for (const AttentionSpan& span : spans) {
      test::attend_exactly(site, span, q.data(), fetch(tensors.k).data(), fetch(tensors.v).data(),
                           out.data());
    }
    // The result need not be in the output slot.
    std::ranges::copy(out, q.begin());
    engine_device->upload(q.data(), tensors.q.data, tensors.q.bytes());
    return tensors.q.data;
  }

  std::shared_ptr<Device> device_;
  Slots slots_;
  int& calls_;
};

TEST_P(Engines, AnOutsideBackendRunsTheModelUnchanged) {
  if (dtype() != DType::float32) GTEST_SKIP() << "the test's backend computes in float32";
  int calls = 0;
  OutsideBackend* backend = nullptr;
  EngineOptions outside = options();
  outside.attention = [&](const AttentionSpec& spec, const AttentionOptions& where) {
    auto made = std::make_unique<OutsideBackend>(spec, where, calls);
    backend = made.get();
    return made;
  };
  const auto engine = tiny_engine(outside, 3);
  backend->engine_device = &engine->device();
  EXPECT_THAT(predict(*engine, 40), near(predict(*tiny_engine(options(), 3), 40)));
  EXPECT_EQ(calls, 3);
  EXPECT_EQ(engine->status().attention, "custom");
  EXPECT_FALSE(engine->status().cuda_graphs);
}

TEST_P(Engines, AModelThatCannotFitIsRefusedWithTheFigures) {
  EngineOptions huge = options();
  huge.max_context = 16'000'000;
  EXPECT_THAT([&] { tiny_engine(huge, 4000); },
              test::throws<DeviceError>("does not fit", "for 16000000 tokens", "--max-context"));
}

TEST_P(Engines, ABadPassLeavesTheEngineUsable) {
  const auto engine = tiny_engine(options());
  const std::vector<double> before = predict(*engine, 5);
  const int rows = engine->pool().available();
  EXPECT_THAT([&] { predict(*engine, 301); }, test::throws("301 tokens", "context of 300"));
  Sequence sequence(engine->pool());
  const auto unknown_token = [&] { engine->new_pass().add(sequence, {{1, test::kTinyVocab}}); };
  EXPECT_THAT(unknown_token, test::throws("token 101", "vocabulary of 101"));
  EXPECT_EQ(engine->pool().available(), rows);
  EXPECT_EQ(predict(*engine, 5), before);
}

}  // namespace
}  // namespace ratoon
