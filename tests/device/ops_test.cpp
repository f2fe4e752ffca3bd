// Every operation against a loop in float64, fused and plain.
#include "device/ops.h"

#include <numbers>
#include <numeric>

#include "support/devices.h"
#include "support/errors.h"

namespace ratoon {
namespace {

using test::Values;
using Wanted = std::vector<double>;

std::vector<FusedKernels> fused_and_plain() { return {std::nullopt, std::vector<std::string>()}; }

class Operations : public test::OnTarget {
 protected:
  // In two parts that meet inside a panel.
  Matrix matrix(Values values, int inputs, const Values& bias = {}, DType stored = DType::float32) {
    const int outputs = static_cast<int>(values.size()) / inputs;
    std::vector<char> bytes(values.size() * size_of(stored));
    convert(values.data(), DType::float32, bytes.data(), stored, values.size());
    const Tensor host{bytes.data(), stored, outputs, inputs};
    Matrix made = device_->allocate_matrix(outputs, inputs, {.type = stored});
    device_->fill_matrix(host.top(5), 0, made);
    device_->fill_matrix(host.slice_rows(5, outputs - 5), 5, made);
    if (!bias.empty()) made.bias = tensor(bias, outputs);
    return made;
  }

  static Wanted product(const Values& x, const Values& w, int inputs, const Values& bias = {}) {
    Wanted out;
    for (auto row = x.begin(); row != x.end(); row += inputs) {
      for (std::size_t n = 0; n < w.size() / inputs; ++n) {
        const double start = bias.empty() ? 0 : bias[n];
        out.push_back(std::inner_product(row, row + inputs, &w[n * inputs], start));
      }
    }
    return out;
  }
};
RATOON_ON_EVERY_TARGET(Operations);

TEST_P(Operations, LinearCrossesEveryTileEdge) {
  for (const auto& [rows, inputs, outputs, stored] : {std::tuple{1, 8, 8, DType::float32},
                                                      {17, 200, 296, DType::bfloat16},
                                                      {253, 24, 40, DType::float16}}) {
    const Values x = random(rows * inputs);
    const Values w = random(outputs * inputs, 1 / std::sqrt(inputs));
    for (const Values& bias : {Values{}, random(outputs)}) {
      for (const DType result : {dtype(), DType::float32}) {
        const OwnedTensor out = device_->allocate_tensor(result, rows, outputs);
        device_->linear(tensor(x, inputs), matrix(w, inputs, bias, stored), out);
        expect_close(read(out), product(x, w, inputs, bias), 1.1);
      }
    }
  }
}

TEST_P(Operations, LinearRowsIgnoreTheirNeighboursOnTheCpu) {
  if (!on_cpu()) GTEST_SKIP() << "only the CPU promises this";
  const Matrix w = matrix(random(70 * 203), 203);
  const OwnedTensor x = tensor(random(29 * 203), 203);
  const OwnedTensor together = device_->allocate_tensor(dtype(), 29, 70);
  const OwnedTensor alone = device_->allocate_tensor(dtype(), 29, 70);
  device_->linear(x, w, together);
  const auto one_thread = open_device("cpu", dtype(), 1);
  for (int row = 0; row < 29; ++row) one_thread->linear(x.slice_rows(row, 1), w, alone.slice_rows(row, 1));
  EXPECT_EQ(read(together), read(alone));
}

TEST_P(Operations, SwigluAndGeglu) {
  constexpr int kRows = 19, kInputs = 48, kWidth = 280;
  const Values x = random(kRows * kInputs);
  const Values w = random(2 * kWidth * kInputs, 0.15F);
  Values bias = random(2 * kWidth, 0.1F);
  bias[0] = -120;  // where the exponential overflows
  const Wanted both = product(x, w, kInputs, bias);
  for (const Glu kind : {Glu::swiglu, Glu::geglu}) {
    Wanted wanted;
    for (int i = 0; i < kRows * kWidth; ++i) {
      const double* gate = &both[i / kWidth * 2 * kWidth + i % kWidth];
      wanted.push_back((kind == Glu::swiglu ? *gate / (1 + std::exp(-*gate)) : test::gelu(*gate)) *
                       gate[kWidth]);
    }
    for (const auto& fused : fused_and_plain()) {
      const OwnedTensor out = device_->allocate_tensor(dtype(), kRows, kWidth);
      Ops(*device_, fused)
          .glu(tensor(x, kInputs), {matrix(w, kInputs, bias)}, kind,
               device_->allocate_tensor(dtype(), kRows, 2 * kWidth), out);
      expect_close(read(out), wanted, 4);
    }
  }
}

TEST_P(Operations, Gates) {
  const Values x = random(3 * 40);
  const Values y = random(3 * 40, 4);
  for (const Gate kind : {Gate::sigmoid, Gate::silu}) {
    Wanted wanted(x.size());
    std::ranges::transform(x, y, wanted.begin(), [&](double value, double gate) {
      return value * (kind == Gate::silu ? gate : 1) / (1 + std::exp(-gate));
    });
    const OwnedTensor gated = tensor(x, 40);
    device_->gate(gated, tensor(y, 40), kind);
    expect_close(read(gated), wanted, 1.1);
  }
}

TEST_P(Operations, GeluAloneAndAsAGate) {
  constexpr int kCols = 280;
  Values x = random(3 * kCols, 3);
  x[0] = -1024, x[1] = 1024;  // where the exponential overflows
  const Values factors = random(3 * kCols);
  for (const bool gated : {false, true}) {
    Wanted wanted(x.size());
    std::ranges::transform(x, factors, wanted.begin(), [&](double value, double factor) {
      return test::gelu(value) * (gated ? factor : 1);
    });
    const OwnedTensor inout = tensor(x, kCols);
    const OwnedTensor times = tensor(factors, kCols);
    device_->gelu(inout, gated ? Tensor(times) : Tensor(), inout);
    expect_close(read(inout), wanted, 1.1);
  }
}

TEST_P(Operations, ReluAndExactGelu) {
  constexpr int kCols = 280;
  const Values x = random(3 * kCols, 3);
  for (const Activation kind : {Activation::relu, Activation::exact_gelu}) {
    Wanted wanted(x.size());
    std::ranges::transform(x, wanted.begin(), [&](double value) {
      return kind == Activation::relu ? std::max(value, 0.0)
                                      : value / 2 * (1 + std::erf(value / std::numbers::sqrt2));
    });
    const OwnedTensor inout = tensor(x, kCols);
    device_->activate(inout, kind);
    expect_close(read(inout), wanted, 1.1);
  }
}

TEST_P(Operations, ModulatedNorms) {
  for (const auto& [cols, kind, full] : {std::tuple{8, Norm::layer, true},
                                         {1152, Norm::layer, false},
                                         {1024, Norm::root_mean_square, true},
                                         {4616, Norm::layer, true},
                                         {2056, Norm::root_mean_square, false}}) {
    const Values x = random(3 * cols, 3), delta = random(3 * cols), weight = random(cols);
    const Values gate = full ? random(cols) : Values(cols, 1), bias = full ? random(cols) : Values(cols);
    const auto row = [&](const Values& values) { return tensor(values, values.size(), DType::float32); };
    const OwnedTensor sum = tensor(x, cols), inout = tensor(delta, cols);
    device_->modulated_norm(sum, inout, full ? row(gate) : OwnedTensor(),
                            {row(weight), full ? row(bias) : OwnedTensor()}, kind, 0.25F, inout);
    Wanted wanted;
    for (int i = 0; i < 3 * cols; ++i) wanted.push_back(x[i] + 1.0 * delta[i] * gate[i % cols]);
    const Values sums = read(sum);
    expect_close(sums, wanted, 1.1);

    wanted.clear();
    for (auto first = sums.begin(); first != sums.end(); first += cols) {
      const double mean = kind == Norm::layer ? std::accumulate(first, first + cols, 0.0) / cols : 0;
      const double variance = std::inner_product(first, first + cols, first, 0.0) / cols - mean * mean;
      for (int i = 0; i < cols; ++i)
        wanted.push_back((first[i] - mean) / std::sqrt(variance + 0.25) * weight[i] + bias[i]);
    }
    expect_close(read(inout), wanted, 1.1);
    device_->modulated_norm(sum, {}, {}, {row(weight), full ? row(bias) : OwnedTensor()}, kind, 0.25F, sum);
    EXPECT_EQ(read(sum), read(inout));
  }
}

TEST_P(Operations, PatchesAreCutAndPadded) {
  const Values images = random(90);
  const Indices places = indices({3, 12, 48, 30});
  const OwnedTensor out = tensor(Values(2 * 16, NAN), 16);
  device_->cut_patches(static_cast<const float*>(tensor(images, 90, DType::float32).data),
                       reinterpret_cast<const PatchPlace*>(places.data()), 2, out);
  Values wanted(2 * 16);
  for (const auto& [from, to] : {std::pair{3, 0}, {15, 6}, {48, 16}, {78, 22}})
    std::copy_n(&images[from], 6, &wanted[to]);
  EXPECT_EQ(read(out), wanted);
}

TEST_P(Operations, AFlowStepPullsEachRowToItsTarget) {
  const Values x = random(3 * 32), velocity = random(3 * 32), target = random(3 * 32), pulls = {0, 0.5, 10};
  Wanted wanted;
  for (int i = 0; i < 3 * 32; ++i)
    wanted.push_back(x[i] -
                     0.125 * (velocity[i] - pulls[i / 32] * (target[i] - (x[i] - 0.75 * velocity[i]))));
  const auto floats = [&](const Values& values) { return tensor(values, 32, DType::float32); };
  const OwnedTensor moved = floats(x), strengths = tensor(pulls, 3, DType::float32), out = tensor(x, 32);
  device_->flow({moved, floats(velocity), floats(target), static_cast<float*>(strengths.data), 0.75F, 0.125F},
                out);
  EXPECT_THAT(read(moved), ::testing::Pointwise(::testing::FloatNear(1e-5F), wanted));
  expect_close(read(out), wanted, 1.1);
}

TEST_P(Operations, RmsNormOverRowsAndHeads) {
  for (const auto& [cols, group] : {std::pair{8, 8}, {120, 40}, {1536, 1536}, {6152, 6152}}) {
    const Values x = random(3 * cols, 3);
    const Values weight = random(group);
    Wanted wanted;
    for (auto first = x.begin(); first != x.end(); first += group) {
      const double rms = std::sqrt(std::inner_product(first, first + group, first, 0.0) / group + 0.25);
      for (int i = 0; i < group; ++i) wanted.push_back(first[i] / rms * weight[i]);
    }
    for (const auto& fused : fused_and_plain()) {
      const OwnedTensor inout = tensor(x, cols);
      Ops(*device_, fused).rms_norm(inout, tensor(weight, group, DType::float32), 0.25F, inout);
      expect_close(read(inout), wanted, 2.1);
    }
  }
}

TEST_P(Operations, ResidualNormRoundsAsTheUnfusedPairDoes) {
  for (const auto& [rows, inputs, cols] : {std::tuple{5, 8, 72}, {5, 8, 6152}, {20, 2048, 72}}) {
    const Values x = random(rows * cols);
    const Values input = random(rows * inputs);
    const Values w = random(cols * inputs, 0.1F / std::sqrt(inputs));
    const OwnedTensor weight = tensor(random(cols), cols, DType::float32);
    const auto run = [&](const std::vector<std::string>& fused) {
      const OwnedTensor sum = tensor(x, cols);
      const OwnedTensor out = tensor(x, cols);
      Ops(*device_, fused)
          .residual_norm(tensor(input, inputs), matrix(w, inputs), sum, out, weight, 1e-6F, out);
      return std::pair(read(sum), read(out));
    };
    const auto fused = run({"residual_norm"});
    EXPECT_EQ(fused, run({"rmsnorm"}));
    EXPECT_EQ(fused, run({}));
    Wanted sum = product(input, w, inputs);
    std::ranges::transform(x, sum, sum.begin(), std::plus<double>());
    // The product is rounded too, and is under a half.
    expect_close(fused.first, sum, 1.5);
  }
}

TEST_P(Operations, RopeTurnsPartOfEachHeadAndSkipsPadding) {
  constexpr int kTurned = 16, kHead = 40, kQ = 3 * kHead, kCols = kQ + 2 * kHead;
  const std::vector<int> positions = {0, 30001, 0, 7};
  const std::vector<int> kv_rows = {4, 0, -1, 2};
  const Values qkv = random(4 * kCols);
  const Values frequencies = random(kTurned / 2);
  Wanted q(4 * kQ), k(5 * kHead, NAN), v(5 * kHead, NAN);
  for (int i = 0; i < 4 * kCols; ++i) {
    const int row = i / kCols, col = i % kCols;
    const int within = col % kHead;
    const double angle =
        within < kTurned ? static_cast<float>(positions[row]) * frequencies[within % (kTurned / 2)] : 0;
    const double partner = within < kTurned / 2 ? -qkv[i + kTurned / 2] : qkv[i - kTurned / 2];
    const double rotated = qkv[i] * std::cos(angle) + partner * std::sin(angle);
    if (col < kQ) q[row * kQ + col] = rotated;
    if (col < kQ || kv_rows[row] < 0) continue;
    (col < kQ + kHead ? k : v)[kv_rows[row] * kHead + col % kHead] = col < kQ + kHead ? rotated : qkv[i];
  }
  const OwnedTensor angles = device_->allocate_tensor(DType::float32, 4, kTurned);
  device_->rotary_angles(indices(positions), tensor(frequencies, kTurned / 2, DType::float32), angles);
  for (const auto& fused : fused_and_plain()) {
    const OwnedTensor to_q = device_->allocate_tensor(dtype(), 4, kQ);
    const OwnedTensor to_k = tensor(Values(5 * kHead, NAN), kHead);
    const OwnedTensor to_v = tensor(Values(5 * kHead, NAN), kHead);
    Ops(*device_, fused).rope(tensor(qkv, kCols), angles, {to_q, to_k, to_v, kHead, indices(kv_rows)});
    expect_close(read(to_q), q, 1.1);
    expect_close(read(to_k), k, 1.1);
    expect_close(read(to_v), v, 0);
  }
}

TEST_P(Operations, EmbedsAndPicksRowsOfAMatrix) {
  constexpr int kVocab = 67, kWidth = 40;
  const Values table = random(kVocab * kWidth);
  const Matrix w = matrix(table, kWidth, {}, DType::bfloat16);
  const OwnedTensor states = device_->allocate_tensor(dtype(), 2, kWidth);
  device_->embed(w, indices({66, 31}), states);
  Values embedded(&table[66 * kWidth], &table[66 * kWidth] + kWidth);
  embedded.insert(embedded.end(), &table[31 * kWidth], &table[32 * kWidth]);
  EXPECT_EQ(read(states), embedded);

  // Both ways to a logit keep float32's precision, whatever the activations' type.
  const Wanted wanted = product(embedded, table, kWidth);
  const OwnedTensor picked = device_->allocate_tensor(DType::float32, 1, 2);
  device_->pick_logits(states, w, indices({1, 0}), indices({32, 5}), static_cast<float*>(picked.data));
  EXPECT_THAT(read(picked),
              testing::Pointwise(testing::FloatNear(1e-5), Wanted{wanted[kVocab + 32], wanted[5]}));
  const OwnedTensor logits = device_->allocate_tensor(DType::float32, 2, kVocab);
  device_->linear(states, w, logits);
  EXPECT_THAT(read(logits), testing::Pointwise(testing::FloatNear(3e-5), wanted));
}

TEST_P(Operations, RefiningMendsTheHighestLogitsAndSpoilsNone) {
  if (on_cpu() || dtype() == DType::float32) GTEST_SKIP() << "this device drafts with the exact head";
  constexpr int kVocab = 70001, kWidth = 32;
  const Values table = random(kVocab * kWidth), state = random(kWidth);
  const Wanted exact = product(state, table, kWidth);
  Values coarse = random(kVocab, 0.5F);
  for (int token = 0; token < kVocab; ++token) coarse[token] += static_cast<float>(exact[token]);
  const OwnedTensor logits = tensor(coarse, kVocab, DType::float32);
  device_->refine_logits(tensor(state, kWidth), matrix(table, kWidth), logits);
  const Values got = read(logits);
  const auto highest = std::ranges::max_element(coarse) - coarse.begin();
  for (int token = 0; token < kVocab; ++token) {
    if (token != highest && got[token] == coarse[token]) continue;
    EXPECT_NEAR(got[token], exact[token], 1e-4) << token;
  }
}

TEST_P(Operations, AcceptingStopsAtTheFirstWrongGuess) {
  constexpr int kWidth = 24;
  const Values states = random(4 * kWidth);
  const Indices drawn = indices({5, 6, 7, 8});
  for (int right = 0; right <= 3; ++right) {
    std::vector<int> guesses{5, 6, 7};
    if (right < 3) guesses[right] = 9;
    const OwnedTensor kept = device_->allocate_tensor(dtype(), 1, kWidth);
    const Buffer count = device_->allocate(sizeof(int));
    device_->accept(indices(guesses), drawn.data(), tensor(states, kWidth), static_cast<int*>(count.get()),
                    kept);
    int accepted = -1;
    device_->download(count.get(), &accepted, sizeof accepted);
    EXPECT_EQ(accepted, right);
    EXPECT_EQ(read(kept), Values(states.begin() + right * kWidth, states.begin() + (right + 1) * kWidth));
  }
}

TEST_P(Operations, LogSumExp) {
  const Values logits = random(3001, 30);
  const double peak = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp((logit - peak) / 8);
  const OwnedTensor out = device_->allocate_tensor(DType::float32, 1, 2);
  auto* results = static_cast<float*>(out.data);
  device_->log_sum_exp(tensor(logits, 3001, DType::float32), 8, results, results + 1);
  EXPECT_THAT(read(out), testing::Pointwise(testing::FloatNear(1e-5), Wanted{peak, std::log(sum)}));
}

TEST_P(Operations, ALargeVocabularyGivesTheDrawsOfTheCpu) {
  if (dtype() != DType::float32 || on_cpu()) GTEST_SKIP() << "it compares a GPU's float32 with the CPU's";
  constexpr int kDraws = 8, kVocab = 600000;
  Values row = random(kVocab, 4);
  OwnedTensor logits = tensor(row, kVocab);
  logits.stride = 0;
  logits.rows = kDraws;
  for (const SamplingRule& rule :
       {SamplingRule{2, 20, 0.9F}, SamplingRule{2, 3000}, SamplingRule{1, 0, 0.5F}}) {
    std::vector<RowDraw> draws(kDraws);
    for (int i = 0; i < kDraws; ++i) draws[i] = {rule, i};
    std::vector<int> wanted(kDraws), got(kDraws);
    open_device("cpu")->sample({row.data(), DType::float32, kDraws, kVocab, 0}, draws.data(), wanted.data());
    const Buffer plans = device_->allocate(kDraws * sizeof(RowDraw));
    const Buffer tokens = device_->allocate(kDraws * sizeof(int));
    device_->upload(draws.data(), plans.get(), kDraws * sizeof(RowDraw));
    device_->sample(logits, static_cast<const RowDraw*>(plans.get()), static_cast<int*>(tokens.get()));
    device_->download(tokens.get(), got.data(), kDraws * sizeof(int));
    EXPECT_EQ(got, wanted);
  }
}

TEST_P(Operations, DrawsFollowTheFilteredDistribution) {
  if (dtype() != DType::float32) GTEST_SKIP() << "logits are always float32";
  constexpr int kDraws = 400, kVocab = 1100;
  const std::vector<std::pair<int, double>> likely = {{1099, 0.4}, {3, 0.3}, {700, 0.2}, {0, 0.1}};
  Values row(kVocab, -50);
  for (const auto& [token, probability] : likely)
    row[token] = static_cast<float>(2 + std::log(probability) / 2);
  OwnedTensor logits = tensor(row, kVocab, DType::float32);
  logits.stride = 0;
  const Buffer tokens = device_->allocate(kDraws * sizeof(int));
  const Buffer plans = device_->allocate(kDraws * sizeof(RowDraw));
  const auto draw = [&](const SamplingRule& rule, int position, int count, const void* allowed = nullptr) {
    logits.rows = count;
    std::vector<RowDraw> draws(count);
    for (int i = 0; i < count; ++i)
      draws[i] = {rule, position + i, static_cast<const std::uint32_t*>(allowed)};
    device_->upload(draws.data(), plans.get(), count * sizeof(RowDraw));
    device_->sample(logits, static_cast<const RowDraw*>(plans.get()), static_cast<int*>(tokens.get()));
    std::vector<int> drawn(count);
    device_->download(tokens.get(), drawn.data(), count * sizeof(int));
    return drawn;
  };
  for (const auto& [rule, kept] : std::vector<std::pair<SamplingRule, int>>{{{}, 1},
                                                                            {{0.5F}, 4},
                                                                            {{0.5F, 3}, 3},
                                                                            {{0.5F, 5000, 0.75F}, 3},
                                                                            {{0.5F, 3, 0.75F}, 2},
                                                                            {{0.5F, 0, 1, 0.6F}, 2}}) {
    const std::vector<int> drawn = draw(rule, 0, kDraws);
    double total = 0;
    for (int i = 0; i < kept; ++i) total += likely[i].second;
    for (int i = 0; i < 4; ++i) {
      const double p = i < kept ? likely[i].second / total : 0;
      EXPECT_NEAR(std::ranges::count(drawn, likely[i].first), kDraws * p,
                  4 * std::sqrt(kDraws * p * (1 - p)));
    }
  }
  const std::vector<int> seeded = draw({.temperature = 0.5F, .seed = 7}, 0, 40);
  EXPECT_EQ(draw({.temperature = 0.5F, .seed = 7}, 20, 20), std::vector(seeded.begin() + 20, seeded.end()));
  EXPECT_NE(draw({.temperature = 0.5F, .seed = 8}, 0, 40), seeded);

  const std::vector<Penalty> penalties = {{0, 1099, 2, 0.25F}, {0, 5, 2}};
  const Buffer on_device = device_->allocate(2 * sizeof(Penalty));
  device_->upload(penalties.data(), on_device.get(), 2 * sizeof(Penalty));
  device_->penalise(logits, {static_cast<const Penalty*>(on_device.get()), 2});
  row[1099] = row[1099] / 2 - 0.25F;
  row[5] *= 2;
  EXPECT_EQ(read(logits.top(1)), row);
  std::vector<int> mask(ceil_div(kVocab, 32));
  mask[700 / 32] = 1 << 700 % 32;
  mask[0] = 1;
  EXPECT_EQ(draw({}, 0, 1, indices(mask).data())[0], 700);
  write({NAN}, logits.at(0, 9), DType::float32);
  EXPECT_EQ(draw({}, 0, 1)[0], -1);
}

TEST_P(Operations, ADeviceErrorIsNoReasonToFallBack) {
  const auto failing = [] { throw DeviceError("an illegal access"); };
  EXPECT_THAT([&] { device_->attempt("rope", failing); }, test::throws<DeviceError>("an illegal access"));
  EXPECT_THAT(device_->fallbacks(), testing::IsEmpty());
}

TEST(Devices, BadNamesAreRefused) {
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda:0x"}) {
    EXPECT_THAT([&] { open_device(name); }, test::throws("auto, cpu, cuda or cuda:N", name));
  }
  EXPECT_THAT([] { open_device("cpu", {}, -1); }, test::throws("threads", "-1"));
  EXPECT_THAT([] { open_device("cuda:99"); }, test::throws<DeviceError>("cuda:99"));
  EXPECT_THAT([] { check_fused_kernels({{"gelu"}}); }, test::throws("residual_norm", "gelu"));
}

}  // namespace
}  // namespace ratoon
