#pragma once

#include <memory>
#include <vector>

#include "cache/row_pool.h"

namespace ratoon {

// Rows of a pool, which go back to it when the last holder lets go.
struct Lease {
  Lease(RowPool& pool, RowRun run) : pool(pool), run(run) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() { pool.give_back(run); }

  RowPool& pool;
  RowRun run;
};

// A recurrent state, as one row of the pool of states. One that is shared is never overwritten, so holding a
// copy of this pointer is taking a snapshot.
using State = std::shared_ptr<const Lease>;

// Where a sequence's keys and values lie. A copy is a fork: it shares the rows, and copies none.
class Sequence {
 public:
  explicit Sequence(RowPool& pool) : pool_(&pool) {}

  int length() const { return length_; }
  // In the order of their positions, from `first` on.
  std::vector<RowRun> runs(int first = 0) const;

  // Takes rows for `count` more positions, and returns them.
  std::vector<RowRun> extend(int count);
  // Leaves `state` to the caller, since a state cannot be rewound.
  void truncate(int length);
  // The rows that truncating to `length` would certainly give back.
  int freed_by_truncating(int length) const;

  // After the last position. Null for an empty sequence, a model without one, or where it was not kept.
  State state;

 private:
  struct Piece {
    std::shared_ptr<Lease> lease;
    int count;  // of the lease's first rows

    bool alone() const { return lease.use_count() == 1; }
  };

  void tidy();

  RowPool* pool_;
  int length_ = 0;
  std::vector<Piece> pieces_;
};

}  // namespace ratoon
