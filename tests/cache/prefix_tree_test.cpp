#include "cache/prefix_tree.h"

#include <gmock/gmock.h>

#include <numeric>

namespace ratoon {
namespace {

using Tokens = std::vector<Token>;

// `shared` tokens that all such lists have, then `own` that depend on the name.
Tokens tokens_of(int shared, int own = 0, Token name = 0) {
  Tokens tokens(shared + own, -1 - name);
  std::iota(tokens.begin(), tokens.begin() + shared, 0);
  return tokens;
}

class Trees : public testing::Test {
 protected:
  Sequence insert(PrefixTree& tree, const Tokens& tokens, const std::string& salt = "") {
    Sequence sequence(rows_);
    sequence.extend(static_cast<int>(tokens.size()));
    tree.insert({salt, tokens}, sequence);
    return sequence;
  }

  // The state's content is the length at which it was taken.
  void keep(const Tokens& tokens, bool likely) {
    insert(hybrid_, tokens);
    ASSERT_TRUE(hybrid_.free_state());
    State state = take_state(device_);
    contents_[*state] = static_cast<int>(tokens.size());
    hybrid_.keep({salt_, tokens}, std::move(state), {}, likely);
  }

  int resumable(const Tokens& tokens) { return hybrid_.reach({salt_, tokens}).resumable; }

  std::string salt_;
  RowPool rows_{10000}, device_{3, 1}, parked_{1, 4};
  std::map<int, int> contents_;
  PrefixTree dense_{rows_};
  PrefixTree hybrid_{
      rows_, StatePlaces{device_, parked_, [this](int from, int to) { contents_[to] = contents_[from]; }}};
};

TEST_F(Trees, HoldEachTokenOnceForEachSalt) {
  const Sequence first = insert(dense_, tokens_of(50, 20, 1));
  Sequence second = insert(dense_, tokens_of(30, 10, 2));
  EXPECT_EQ(rows_.available(), 10000 - 80);
  EXPECT_EQ(dense_.reach({salt_, tokens_of(45, 9, 3)}).resumable, 45);
  second.truncate(30);
  EXPECT_EQ(dense_.resume({salt_, tokens_of(30)})->sequence.runs(), second.runs());
  EXPECT_EQ(dense_.resume({salt_, tokens_of(50, 20, 1)})->sequence.runs(), first.runs());
  EXPECT_EQ(dense_.reach({"other", tokens_of(50)}).matched, 0);
  insert(dense_, tokens_of(50), "other");
  EXPECT_EQ(rows_.available(), 10000 - 130);
}

TEST_F(Trees, EvictTheLeastRecentlyUsedAndNothingInUse) {
  const Sequence in_use = insert(dense_, tokens_of(10, 5, 9));
  for (const Token name : {1, 2, 3}) insert(dense_, tokens_of(40, 100, name));
  dense_.visit({salt_, tokens_of(40, 100, 1)}, {});
  EXPECT_EQ(dense_.reclaimable_rows(), 330);
  dense_.free_rows(rows_.available() + 1);
  const auto matched = [&](Token name) { return dense_.reach({salt_, tokens_of(40, 100, name)}).matched; };
  EXPECT_EQ(std::tuple(matched(1), matched(2), matched(3)), std::tuple(140, 40, 140));
  dense_.free_rows(10000);
  EXPECT_EQ(rows_.available(), 10000 - 15);
  EXPECT_EQ(matched(1), 10);
  EXPECT_EQ(dense_.evicted_rows(), 330);
}

TEST_F(Trees, AHybridResumesOnlyFromASnapshot) {
  keep(tokens_of(20), true);
  keep(tokens_of(60), false);
  const PrefixTree::Reach reach = hybrid_.reach({salt_, tokens_of(59, 5)});
  EXPECT_EQ(std::pair(reach.matched, reach.resumable), std::pair(59, 20));
  EXPECT_TRUE(reach.forks);
  EXPECT_FALSE(hybrid_.reach({salt_, tokens_of(70)}).forks);
  EXPECT_EQ(resumable(tokens_of(19, 5)), 0);
  EXPECT_EQ(resumable(tokens_of(70)), 60);
  hybrid_.free_rows(10000);
  EXPECT_EQ(std::pair(hybrid_.snapshots(), device_.available()), std::pair(0, 3));
}

TEST_F(Trees, ALikelySnapshotOutlastsAnyNumberOfLaterOnes) {
  keep(tokens_of(20), true);
  for (int turn = 1; turn <= 100; ++turn) {
    hybrid_.visit({salt_, tokens_of(20 + 40 * turn)}, {{20}});
    keep(tokens_of(20 + 40 * turn), true);
  }
  EXPECT_EQ(resumable(tokens_of(30, 5)), 20);
  EXPECT_EQ(resumable(tokens_of(5000)), 4020);
}

TEST_F(Trees, AColdSnapshotIsParkedAndComesBack) {
  for (const Token name : {1, 2, 3, 4, 5}) {
    hybrid_.visit({salt_, {}}, {});
    keep(tokens_of(0, 10 * name, name), true);
  }
  EXPECT_EQ(resumable(tokens_of(0, 10, 1)), 0);
  const std::optional<PrefixTree::Start> start = hybrid_.resume({salt_, tokens_of(0, 20, 2)});
  ASSERT_TRUE(start);
  EXPECT_LE(*start->sequence.state, 3);
  EXPECT_EQ(contents_[*start->sequence.state], 20);
}

TEST(SpacedRows, StreamsThatTakeTurnsStayInFewRuns) {
  RowPool pool(20000);
  std::vector<Sequence> streams(8, Sequence(pool));
  for (Sequence& stream : streams) stream.extend(50);
  for (int step = 0; step < 1000; ++step) {
    for (Sequence& stream : streams) stream.extend(1, true);
  }
  for (const Sequence& stream : streams) EXPECT_LE(stream.run_count(), 8);
  while (pool.available() > 0) streams[pool.available() % 8].extend(1, true);
  streams.clear();
  EXPECT_EQ(pool.available(), 20000);
}

}  // namespace
}  // namespace ratoon
