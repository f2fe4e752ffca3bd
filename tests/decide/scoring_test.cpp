#include "decide/scoring.h"

#include "decide/branch_order.h"
#include "support/devices.h"
#include "support/tiny_model.h"

namespace ratoon {
namespace {

using test::some_tokens;
using test::Tiny;
using Tasks = std::vector<ScoringTask>;

Tasks branching(int prefix, const std::vector<int>& lengths) {
  Tasks tasks;
  for (const int length : lengths) {
    ScoringTask task{some_tokens(prefix), {{3}, {9}, {50}}};
    for (const Token token : some_tokens(length, static_cast<int>(tasks.size()) + 1))
      task.prompt.push_back(token);
    tasks.push_back(task);
  }
  return tasks;
}

std::vector<double> numbers(const Scoring& scoring) {
  std::vector<double> all;
  for (const Scores& scores : scoring.scores) {
    all.insert(all.end(), scores.probabilities.begin(), scores.probabilities.end());
    if (scores.label_mass) all.push_back(*scores.label_mass);
  }
  return all;
}

class Branches : public test::OnTarget {
 protected:
  static std::unique_ptr<Engine> engine(int threads = 2, int max_context = 0, int layers = 2,
                                        Tiny kind = Tiny::dense) {
    return test::tiny_engine({.device = GetParam().device,
                              .threads = threads,
                              .dtype = dtype(),
                              .max_context = max_context,
                              .warm_up = false,
                              .snapshot_budget_mb = 1},
                             layers, kind);
  }

  // On the CPU, bit for bit.
  static auto same_as(const Scoring& wanted) {
    return testing::Pointwise(testing::DoubleNear(on_cpu() ? 0 : 5 * rounding()), numbers(wanted));
  }
};
RATOON_ON_EVERY_TARGET(Branches);

TEST_P(Branches, EveryWayOfComputingAgrees) {
  for (const Tiny kind : {Tiny::dense, Tiny::windowed}) {
    Tasks tasks = branching(70, {40, 3, 16, 65, 1, 17});
    tasks[2].candidates = {{5, 6, 7}, {5, 6, 8}, {5, 1}, {2}};
    const auto shared = engine(2, 0, 2, kind);
    const Scoring wanted = score_tasks(*shared, tasks, {.label_mass = true});
    for (DecideOptions options : std::vector<DecideOptions>{
             {.mode = DecideMode::independent},
             {.shared_attention = SharedAttention::off},
             {.shared_attention = SharedAttention::off, .branch_batch_size = 2},
             {.shared_attention = SharedAttention::on, .branch_batch_size = 4, .length_aware = false},
             {.specialize_short = false},
         }) {
      options.label_mass = true;
      EXPECT_THAT(numbers(score_tasks(*shared, tasks, options)), same_as(wanted));
    }
    std::ranges::reverse(tasks);
    Scoring reversed = score_tasks(*engine(1, 0, 2, kind), tasks, {.label_mass = true});
    std::ranges::reverse(reversed.scores);
    EXPECT_THAT(numbers(reversed), same_as(wanted));
  }
}

TEST_P(Branches, AHybridsBranchesStartFromThePrefixsState) {
  const auto hybrid = engine(2, 0, 3, Tiny::hybrid);
  // More questions with long answers than there are states.
  Tasks tasks = branching(70, {40, 3, 16, 65, 1, 17, 2, 2, 5, 4, 9});
  for (std::size_t i = 2; i < tasks.size(); ++i) tasks[i].candidates = {{5, 6, 7}, {5, 6, 8, 1}, {5, 1}, {2}};
  ASSERT_LT(hybrid->cache_shape().states, 9);
  const Scoring shared = score_tasks(*hybrid, tasks, {});
  EXPECT_THAT(numbers(score_tasks(*hybrid, tasks, {.mode = DecideMode::independent})), same_as(shared));
  EXPECT_THAT(numbers(score_tasks(*hybrid, tasks, {.shared_attention = SharedAttention::off})),
              same_as(shared));
  EXPECT_EQ(score_tasks(*hybrid, branching(70, std::vector(20, 3)), {}).report.forward_calls, 1);
  EXPECT_EQ(hybrid->states()->available(), hybrid->cache_shape().states);
}

TEST_P(Branches, TheReportSaysWhatRan) {
  const auto shared = engine();
  const Tasks tasks = branching(50, {30, 2, 31, 16});
  const auto report = [&](const DecideOptions& options) {
    const ScoringReport r = score_tasks(*shared, tasks, options).report;
    return std::vector{r.shared_prefix_tokens,  r.forward_calls,           r.computed_tokens,
                       r.shared_branch_batches, r.repeated_branch_batches, r.short_branch_batches,
                       int{r.reordered}};
  };
  using testing::ElementsAre;
  EXPECT_THAT(report({}), ElementsAre(50, 1, 129, 1, 0, 1, 0));
  EXPECT_THAT(report({.specialize_short = false}), ElementsAre(50, 1, 129, 1, 0, 0, 0));
  EXPECT_THAT(report({.branch_batch_size = 2}), ElementsAre(50, 2, 129, 2, 0, 1, 1));
  EXPECT_THAT(report({.mode = DecideMode::independent}), ElementsAre(0, 4, 279, 0, 0, 0, 0));
  DecideOptions padded{.shared_attention = SharedAttention::off, .branch_batch_size = 2};
  EXPECT_THAT(report(padded), ElementsAre(50, 3, 50 + 32 + 62, 0, 2, 1, 1));
  padded.length_aware = false;
  EXPECT_THAT(report(padded), ElementsAre(50, 3, 50 + 60 + 62, 0, 2, 0, 0));
}

TEST_P(Branches, EqualPromptsKeepATokenEach) {
  const Tasks tasks(2, branching(9, {1})[0]);
  const Scoring scoring = score_tasks(*engine(), tasks, {});
  EXPECT_EQ(scoring.report.shared_prefix_tokens, 9);
  EXPECT_EQ(scoring.scores[0].probabilities, scoring.scores[1].probabilities);
}

TEST_P(Branches, RequestsLargerThanAPassOrTheCache) {
  if (on_cpu() && dtype() != DType::float32) GTEST_SKIP() << "one type is enough for the planning";
  // With one layer only the outputs attend, which keeps this cheap.
  const int rows = device_->max_pass_rows();
  const auto tight = engine(2, rows + 60, 1);
  const int free_rows = tight->pool().available();
  Tasks tasks = branching(rows + 40, {5, 20, 3});
  // More outputs than a pass takes, on scattered rows.
  tasks[0].candidates.clear();
  for (int i = 0; i < 100; ++i) tasks[0].candidates.push_back(some_tokens(12, i));
  const Scoring shared = score_tasks(*tight, tasks, {});
  EXPECT_GE(shared.report.forward_calls, 3);
  EXPECT_THAT(numbers(score_tasks(*tight, tasks, {.mode = DecideMode::independent})), same_as(shared));
  const Scoring no_room = score_tasks(*tight, tasks, {.shared_attention = SharedAttention::off});
  EXPECT_EQ(no_room.report.shared_branch_batches, 1);
  EXPECT_THAT(numbers(no_room), same_as(shared));
  EXPECT_EQ(tight->pool().available(), free_rows);
}

TEST_P(Branches, AskingForLabelMassChangesNoAnswer) {
  const auto shared = engine();
  Tasks tasks = branching(0, {9});
  tasks[0].candidates.clear();
  for (Token token = 0; token < test::kTinyVocab; ++token) tasks[0].candidates.push_back({token});
  const Scores with = score_tasks(*shared, tasks, {.label_mass = true}).scores[0];
  EXPECT_EQ(with.probabilities, score_tasks(*shared, tasks, {}).scores[0].probabilities);
  EXPECT_NEAR(*with.label_mass, 1, 1e-5);
}

TEST_P(Branches, TemperatureDividesTheLogits) {
  const auto shared = engine();
  const auto log_odds = [&](double temperature) {
    const auto p = numbers(score_tasks(*shared, branching(0, {9}), {.temperature = temperature}));
    return std::log(p[0] / p[1]);
  };
  EXPECT_NEAR(log_odds(4), log_odds(1) / 4, 1e-9);
}

TEST(BranchOrder, SortsOnlyToSaveATenth) {
  const BranchOrder just_enough = order_branches(std::vector{10, 8, 10, 8}, 2, true);
  EXPECT_EQ(just_enough.order, (std::vector{1, 3, 0, 2}));
  EXPECT_EQ(std::pair(just_enough.padded_before, just_enough.padded_after), std::pair(40, 36));
  EXPECT_FALSE(order_branches(std::vector{10, 9, 10, 8}, 2, true).reordered);
  EXPECT_FALSE(order_branches(std::vector{10, 1, 10, 1}, 2, false).reordered);
  EXPECT_FALSE(order_branches(std::vector{10, 1, 10, 1}, 4, true).reordered);
}

}  // namespace
}  // namespace ratoon
