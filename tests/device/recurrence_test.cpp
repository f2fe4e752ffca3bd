#include <algorithm>
#include <array>
#include <map>

#include "support/devices.h"
#include "support/errors.h"

namespace ratoon {
namespace {

using test::Values;
using RecurrentSpans = std::vector<RecurrentSpan>;
using Doubles = std::vector<double>;

// Key heads, value heads, and their sizes. A GPU takes kWide in chunks.
using Shape = std::array<int, 4>;
constexpr Shape kWide{1, 2, 128, 128};
constexpr Shape kOdd{3, 9, 24, 40};
constexpr int kLayers = 2;
constexpr int kTaps = RecurrenceSpec::kTaps;

// One layer of a state, in float64.
struct Sequence {
  std::vector<const float*> inputs;
  Doubles matrices;  // [value_heads][value_dim][key_dim]
  Doubles longest;   // for each head, the greatest length that a column has had
};

class Recurrences : public test::OnTarget {
 protected:
  // A head's decay for a row is about e^-rate; heads take the `rates` in turn.
  void start(Shape shape, int rows, const Values& rates = {0.004F, 0.2F}) {
    spec_ = {kLayers, shape[0], shape[1], shape[2], shape[3], rows, 4};
    recurrence_ = device_->make_recurrence(spec_);
    states_.clear();
    taps_ = random(spec_.channels() * kTaps, 0.5F);
    dt_bias_ = random(spec_.value_heads, 0.5F);
    a_log_.clear();
    for (int head = 0; head < spec_.value_heads; ++head)
      a_log_.push_back(std::log(rates[head % rates.size()]));
    const auto row = [&](const Values& values) { return tensor(values, values.size(), DType::float32); };
    weights_ = {row(taps_), row(a_log_), row(dt_bias_)};
    // The three inputs lie side by side, as one product leaves them.
    cols_ = round_up(spec_.channels() + 2 * spec_.value_heads, 8);
    values_ = random(rows * cols_);
    inputs_ = device_->allocate_tensor(dtype(), rows, cols_);
    out_ = device_->allocate_tensor(dtype(), rows, out_cols() + 8);
  }

  int out_cols() const { return spec_.value_heads * spec_.value_dim; }

  void launch(int rows, int layer) {
    const Tensor in = inputs_.top(rows);
    recurrence_->run(layer, {weights_[0], weights_[1], weights_[2]}, in.slice_cols(0, spec_.channels()),
                     in.slice_cols(spec_.channels(), spec_.value_heads),
                     in.slice_cols(spec_.channels() + spec_.value_heads, spec_.value_heads),
                     out_.top(rows).slice_cols(0, out_cols()));
  }

  // A pass of `rows`, whose inputs start at row `offset` of values_. Those outside the spans are NaN.
  Values pass(const RecurrentSpans& spans, int rows, int offset = 0, int layer = 1, Graph* graph = nullptr) {
    Values inputs(rows * cols_, NAN);
    for (const RecurrentSpan& span : spans) {
      std::copy_n(values_.data() + (offset + span.first) * cols_, span.count * cols_,
                  inputs.data() + span.first * cols_);
    }
    write(inputs, inputs_.data);
    write(Values(rows * out_.cols, kUntouched), out_.data);
    recurrence_->plan(spans);
    graph != nullptr ? graph->replay() : launch(rows, layer);
    return read(out_.top(rows));
  }

  Doubles convolve(const std::vector<const float*>& inputs) const {
    Doubles result(spec_.channels());
    for (int back = 0; back < std::min<int>(kTaps, inputs.size()); ++back) {
      const float* input = inputs.rbegin()[back];
      for (int i = 0; i < spec_.channels(); ++i)
        result[i] += double{taps_[(i + 1) * kTaps - 1 - back]} * input[i];
    }
    for (double& value : result) value /= 1 + std::exp(-value);
    for (int head = 0; head < 2 * spec_.key_heads; ++head) {
      const std::span values(&result[head * spec_.key_dim], spec_.key_dim);
      double squares = 1e-6;
      for (const double value : values) squares += value * value;
      for (double& value : values) value /= std::sqrt(squares * (head < spec_.key_heads ? spec_.key_dim : 1));
    }
    return result;
  }

  // Takes `sequence` through one more row, and compares that row's outputs.
  void expect_row(Sequence& sequence, const float* input, const float* got) const {
    const int size = spec_.key_dim;
    sequence.matrices.resize(out_cols() * size);
    sequence.longest.resize(spec_.value_heads);
    sequence.inputs.push_back(input);
    const Doubles mixed = convolve(sequence.inputs);
    for (int head = 0; head < spec_.value_heads; ++head) {
      const double* query = &mixed[head / (spec_.value_heads / spec_.key_heads) * size];
      const double* key = query + spec_.key_heads * size;
      const double a = double{input[spec_.channels() + head]} + dt_bias_[head];
      const double decay = std::exp(-std::exp(double{a_log_[head]}) * std::log1p(std::exp(a)));
      const double beta = 1 / (1 + std::exp(-double{input[spec_.channels() + spec_.value_heads + head]}));
      double worst = 0;
      for (int col = head * spec_.value_dim; col < (head + 1) * spec_.value_dim; ++col) {
        double* state = &sequence.matrices[col * size];
        double change = mixed[2 * spec_.key_heads * size + col];
        for (int i = 0; i < size; ++i) change -= decay * state[i] * key[i];
        double wanted = 0;
        double squares = 0;
        for (int i = 0; i < size; ++i) {
          const double element = state[i] = decay * state[i] + beta * change * key[i];
          wanted += element * query[i];
          squares += element * element;
        }
        sequence.longest[head] = std::max(sequence.longest[head], std::sqrt(squares));
        worst = std::max(worst, std::isnan(got[col]) ? INFINITY : std::abs(got[col] - wanted));
      }
      // No output exceeds a column's length times the query's. On that scale, allow a rounding each to the
      // query, the key, the value and the output. The chunked form has a few more, but hundreds of terms
      // never all err one way.
      ASSERT_LE(worst, 4 * rounding() * sequence.longest[head] / std::sqrt(size)) << "head " << head;
    }
  }

  void expect_pass(const RecurrentSpans& spans, int rows, int offset = 0, int layer = 1,
                   Graph* graph = nullptr) {
    Values got = pass(spans, rows, offset, layer, graph);
    for (const RecurrentSpan& span : spans) {
      Sequence sequence = states_[{layer, span.from}];
      for (int row = span.first; row < span.first + span.count; ++row) {
        ASSERT_NO_FATAL_FAILURE(expect_row(sequence, &values_[(offset + row) * cols_], &got[row * out_.cols]))
            << "row " << row << " of " << rows << ", in a span of " << span.count << " from " << span.first;
        std::fill_n(&got[row * out_.cols], out_cols(), kUntouched);
      }
      if (span.to != 0) states_[{layer, span.to}] = sequence;
    }
    EXPECT_EQ(std::ranges::count(got, kUntouched), std::ssize(got))
        << "something outside the spans was written";
  }

  // The outputs of one sequence that is fed in passes of these lengths.
  Values in_passes(const std::vector<int>& counts, int state) {
    Values all;
    int done = 0;
    for (const int count : counts) {
      const Values part = pass({{0, count, done == 0 ? 0 : state, state}}, count, done);
      all.insert(all.end(), part.begin(), part.end());
      done += count;
    }
    return all;
  }

  static constexpr float kUntouched = -96;

  RecurrenceSpec spec_;
  std::unique_ptr<Recurrence> recurrence_;
  std::map<std::pair<int, int>, Sequence> states_;  // by layer and number
  int cols_ = 0;
  Values taps_, a_log_, dt_bias_, values_;
  std::array<OwnedTensor, 3> weights_;
  OwnedTensor inputs_, out_;
};

RATOON_ON_EVERY_TARGET(Recurrences);

TEST_P(Recurrences, ContinuesAcrossChunksAndPasses) {
  start({1, 1, 128, 128}, 144, {0.01F});
  for (const int count : {63, 64, 65, 2, 17, 33, 129, 16})
    expect_pass({{3, count, 1, 1}}, count + 5, count % 7);
  EXPECT_THAT(device_->fallbacks(), testing::IsEmpty());
}

TEST_P(Recurrences, RunsATreeInOnePass) {
  for (const Shape shape : {kWide, kOdd}) {
    start(shape, 112);
    expect_pass({{0, 67, 0, 1}, {67, 1, 1, 0}, {70, 2, 1, 2}, {72, 18, 2, 0}, {90, 3, 0, 0}, {93, 5, 1, 0}},
                112);
    // RecurrentSpans shorter than the history, whose parents replace the part that they inherit.
    for (const int rows : {16, 32}) {
      expect_pass({{1, 1, 1, 1}, {2, 1, 1, 3}, {3, 0, 3, 4}, {3, 2, 2, 0}, {6, 1, 4, 0}}, rows, rows);
      expect_pass({{0, 2, 1, 0}, {2, 2, 2, 2}, {4, 2, 3, 0}, {6, 2, 4, 0}}, rows, 50);
    }
  }
}

TEST_P(Recurrences, RunsMoreBranchesThanAGpuHasRoomFor) {
  start(on_cpu() ? Shape{2, 6, 8, 8} : Shape{4, 12, 128, 128}, 64);
  RecurrentSpans spans{{0, 4, 0, 1}};
  for (int row = 4; row < 64; ++row) spans.push_back({row, 1, 1, 0});
  expect_pass(spans, 64);
}

TEST_P(Recurrences, TakesAnyDecay) {
  start({1, 3, 128, 128}, 72, {1e-6F, 16, 500});
  expect_pass({{0, 70, 0, 1}, {70, 2, 1, 0}}, 72);
}

// Equal keys make every row of a chunk depend in full on every earlier one.
TEST_P(Recurrences, TakesOneTokenOverAndOver) {
  start(kWide, 96);
  for (int i = cols_; i < 96 * cols_; ++i) values_[i] = values_[i - cols_];
  expect_pass({{0, 96, 0, 0}}, 96);
}

TEST_P(Recurrences, TakesALongPassThatIsMostlyPadding) {
  start({1, 1, 8, 8}, 2048);
  expect_pass({{5, 41, 0, 1}, {2040, 8, 1, 0}}, 2048);
}

TEST_P(Recurrences, TakesOddHeads) {
  for (const Shape shape : {Shape{1, 1, 8, 8}, Shape{3, 3, 128, 8}, Shape{1, 5, 8, 120}}) {
    start(shape, 24);
    expect_pass({{0, 20, 0, 4}}, 24);
    expect_pass({{0, 3, 4, 0}}, 3, 20);
  }
}

TEST_P(Recurrences, KeepsLayersAndStatesApart) {
  start(kOdd, 32);
  for (int step = 0; step < 2 * kLayers; ++step) {
    expect_pass({{0, 2, 1, 1}, {2, 3, 4, 4}}, 5, 5 * step, step % kLayers);
  }
  expect_pass({}, 32);
  expect_pass({{0, 0, 0, 1}, {0, 2, 1, 0}, {2, 2, 4, 0}}, 4);
}

TEST_P(Recurrences, SplittingChangesNoBit) {
  for (const Shape shape : {kWide, kOdd}) {
    start(shape, 40);
    const Values whole = in_passes({16, 16, 8}, 1);
    EXPECT_EQ(in_passes({1, 1, 2, 13, 3, 1, 11, 8}, 2), whole);
    const Values spans = pass({{0, 1, 0, 3}, {1, 6, 3, 4}, {7, 9, 4, 0}}, 16);
    EXPECT_TRUE(std::equal(spans.begin(), spans.end(), whole.begin()));
    const Values at_once = in_passes({40}, 3);
    EXPECT_EQ(in_passes({40}, 4), at_once);
    if (!on_cpu()) continue;
    EXPECT_EQ(at_once, whole);
    device_ = open_device("cpu", dtype(), shape == kWide ? 1 : 2);
    recurrence_ = device_->make_recurrence(spec_);
    EXPECT_EQ(in_passes({40}, 1), whole);
  }
}

TEST_P(Recurrences, CommittingVerifiedRowsEqualsDecodingThem) {
  start(kWide, 16);
  const Values decoded = in_passes({5, 1, 1, 1, 1, 1}, 1);
  const auto rows_of = [&](const Values& values, int first, int count) {
    return Values(values.begin() + first * out_.cols, values.begin() + (first + count) * out_.cols);
  };
  in_passes({5}, 2);
  EXPECT_EQ(rows_of(pass({{0, 5, 2, 0}}, 16, 5), 0, 5), rows_of(decoded, 5, 5));
  recurrence_->plan(RecurrentSpans{{0, 2, 2, 2}});
  launch(16, 1);
  EXPECT_EQ(pass({{0, 3, 2, 0}}, 3, 7), rows_of(decoded, 7, 3));
}

TEST_P(Recurrences, AGraphFollowsLaterPlans) {
  if (!device_->has_graphs()) GTEST_SKIP() << "no graphs";
  start(kWide, 80);
  for (const int rows : {16, 80}) {
    recurrence_->plan({});
    const auto graph = device_->capture([&] { launch(rows, 1); });
    expect_pass({{0, rows - 3, 0, 1}}, rows, 0, 1, graph.get());
    expect_pass({{1, 4, 1, 2}, {5, 2, 2, 0}, {9, 7, 1, 0}}, rows, 0, 1, graph.get());
  }
}

TEST_P(Recurrences, FallsBackWhenChunksAreRefused) {
  if (on_cpu() || dtype() == DType::float32) GTEST_SKIP() << "no chunks";
  start(kWide, 32);
  expect_pass({{0, 20, 0, 1}}, 32);
  device_->attempt("delta_chunked", [] { throw LaunchError("refused"); });
  expect_pass({{0, 20, 1, 1}, {20, 5, 1, 0}}, 32, 5);
  EXPECT_TRUE(device_->fallbacks().contains("delta_chunked"));
}

TEST_P(Recurrences, CountsItsMemory) {
  EXPECT_EQ(device_->recurrence_bytes({48, 16, 48, 128, 128, 4096, 2}).per_state,
            48 * (sizeof(float) * 48 * 128 * 128 + size_of(dtype()) * 3 * 10240));
}

TEST_P(Recurrences, RefusesWhatBreaksTheRules) {
  EXPECT_THAT([&] { device_->make_recurrence({1, 1, 1, 136, 8, 1, 1}); }, test::throws("size", "136"));
  EXPECT_THAT([&] { device_->recurrence_bytes({1, 2, 3, 8, 8, 1, 1}); }, test::throws("3 for 2"));
  start({1, 1, 8, 8}, 8);
  const auto planning = [&](const RecurrentSpans& spans) {
    return [this, spans] { recurrence_->plan(spans); };
  };
  EXPECT_THAT(planning({{4, 5, 0, 0}}), test::throws("5 rows from row 4"));
  EXPECT_THAT(planning({{0, 3, 0, 0}, {2, 1, 0, 0}}), test::throws("between rows 3 and 8"));
  EXPECT_THAT(planning({{0, 1, 5, 0}}), test::throws("from 0 to 4, not 5"));
  EXPECT_THAT(planning({{0, 1, 1, 0}, {1, 1, 1, 1}}), test::throws("store state 1"));
  expect_pass({{0, 8, 0, 1}}, 8);
}

}  // namespace
}  // namespace ratoon
