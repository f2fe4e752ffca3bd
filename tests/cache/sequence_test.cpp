#include "cache/sequence.h"

#include <optional>

#include "support/errors.h"

namespace ratoon {
namespace {

using Runs = std::vector<RowRun>;

TEST(Sequence, AForkReadsItsParentsRowsAndKeepsThemTaken) {
  RowPool pool(20);
  std::optional<Sequence> parent(pool);
  parent->extend(5);
  std::optional<Sequence> first = parent;
  std::optional<Sequence> second = parent;
  first->extend(2);
  second->extend(3);
  EXPECT_EQ(first->runs(), (Runs{{0, 7}}));
  EXPECT_EQ(second->runs(), (Runs{{0, 5}, {7, 3}}));
  EXPECT_EQ(second->runs(6), (Runs{{8, 2}}));
  EXPECT_EQ(second->length(), 8);
  parent.reset();
  first.reset();
  EXPECT_EQ(pool.available(), 12);
  EXPECT_EQ(second->extend(3), (Runs{{5, 2}, {10, 1}}));
  second.reset();
  EXPECT_EQ(pool.take(20), (Runs{{0, 20}}));
}

TEST(Sequence, TruncatingNeverFreesWhatAForkReads) {
  RowPool pool(20);
  Sequence parent(pool);
  parent.extend(10);
  std::optional<Sequence> fork = parent;
  parent.extend(2);
  EXPECT_EQ(parent.freed_by_truncating(4), 2);
  parent.truncate(4);
  EXPECT_EQ(parent.extend(1), (Runs{{10, 1}}));
  EXPECT_EQ(fork->runs(), (Runs{{0, 10}}));
  fork->truncate(6);
  EXPECT_EQ(pool.available(), 13);
  fork.reset();
  EXPECT_EQ(parent.freed_by_truncating(1), 4);
  EXPECT_EQ(parent.extend(1), (Runs{{4, 1}}));
  EXPECT_EQ(pool.available(), 14);
}

TEST(Sequence, AFullPoolChangesNothing) {
  RowPool pool(4);
  Sequence sequence(pool);
  sequence.extend(3);
  EXPECT_THAT([&] { sequence.extend(2); }, test::throws<Error>("1 rows free", "2 are needed"));
  EXPECT_EQ(sequence.length(), 3);
  EXPECT_EQ(pool.available(), 1);
}

}  // namespace
}  // namespace ratoon
