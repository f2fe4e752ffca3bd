#include "cache/sequence.h"

#include "support/errors.h"

namespace ratoon {
namespace {

using Runs = std::vector<RowRun>;

TEST(Sequence, AForkReadsItsParentsRowsAndKeepsThemTaken) {
  RowPool pool(20);
  auto parent = std::make_shared<Sequence>(pool);
  parent->extend(5);
  auto first = std::make_shared<Sequence>(parent);
  auto second = std::make_shared<Sequence>(parent);
  first->extend(2);
  second->extend(3);
  EXPECT_EQ(first->runs(), (Runs{{0, 7}}));
  EXPECT_EQ(second->runs(), (Runs{{0, 5}, {7, 3}}));
  EXPECT_EQ(second->length(), 8);
  parent.reset();
  first.reset();
  EXPECT_EQ(pool.available(), 12);
  EXPECT_EQ(second->extend(3), (Runs{{5, 2}, {10, 1}}));
  second.reset();
  EXPECT_EQ(pool.take(20), (Runs{{0, 20}}));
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
