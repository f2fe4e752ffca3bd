#pragma once

#include <map>
#include <vector>

#include "ratoon/attention.h"

namespace ratoon {

// Hands out rows of the KV slots, or recurrent states, and counts who holds each. A row has the same number
// in every layer.
class RowPool {
 public:
  explicit RowPool(int rows, int first = 0) : holders_{{first, 0}, {first + rows, -1}}, available_(rows) {}
  RowPool(const RowPool&) = delete;
  RowPool& operator=(const RowPool&) = delete;

  int available() const { return available_; }

  // The lowest free rows, which keeps memory that was never needed untouched. Throws CapacityError if too
  // few are.
  std::vector<RowRun> take(int count);
  // One row for a sequence that grows beside others: `next` if it is free, and otherwise one that leaves room
  // for whatever lies before it. Taking turns at the lowest rows would make every token a run of its own.
  RowRun take_spaced(int next);
  void share(RowRun run) { change(run, 1); }
  void release(RowRun run) { change(run, -1); }
  // How many of these rows have one holder.
  int unshared(RowRun run) const;

 private:
  void change(RowRun run, int holders);

  std::map<int, int> holders_;  // of the rows from each key to the next; neighbours differ
  int available_;
};

}  // namespace ratoon
