#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "cache/row_pool.h"

namespace ratoon {

// A recurrent state, as its number in the pool of states. One that is shared is never overwritten, so holding
// a copy of this pointer is taking a snapshot.
using State = std::shared_ptr<const int>;
State take_state(RowPool& states);

// A final state on the host: what the next token's logits, and the draft head, start from.
using FinalState = std::vector<std::byte>;

// Where a sequence's keys and values lie. A copy is a fork: it shares the rows, and copies none.
class Sequence {
 public:
  explicit Sequence(RowPool& pool) : pool_(&pool) {}
  Sequence(const Sequence& other);
  Sequence(Sequence&& other) noexcept : pool_(other.pool_) { swap(other); }
  Sequence& operator=(Sequence other) noexcept {
    swap(other);
    return *this;
  }
  ~Sequence() { truncate(0); }

  int length() const { return length_; }
  int run_count() const { return static_cast<int>(runs_.size()); }
  // In the order of their positions, from `first` on.
  std::vector<RowRun> runs(int first = 0) const;

  // Takes rows for `count` more positions, and returns them. `spaced` is for a reply's few at a time.
  std::vector<RowRun> extend(int count, bool spaced = false);
  // Extends it by sharing the rows that `other` has from position `first` on.
  void share(const Sequence& other, int first = 0);
  // Leaves `state` to the caller, since a state cannot be rewound.
  void truncate(int length);
  int freed_by_truncating(int length) const;

  // After the last position. Null for an empty sequence, a model without one, or where it was not kept.
  State state;

 private:
  void swap(Sequence& other) noexcept;
  void append(RowRun run);

  RowPool* pool_;
  int length_ = 0;
  std::vector<RowRun> runs_;
};

}  // namespace ratoon
