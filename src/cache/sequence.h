#pragma once

#include <memory>
#include <vector>

#include "cache/row_pool.h"

namespace ratoon {

// Where a sequence's keys and values lie: in its parent's rows, then in rows of its own. Forking copies none.
class Sequence {
 public:
  explicit Sequence(RowPool& pool) : pool_(pool) {}
  // Continues from all that `parent` holds now, and keeps it alive.
  explicit Sequence(std::shared_ptr<const Sequence> parent);
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;
  ~Sequence();

  int length() const { return length_; }
  // In the order of their positions.
  const std::vector<RowRun>& runs() const { return runs_; }

  // Takes rows for `count` more positions, and returns them.
  std::vector<RowRun> extend(int count);

 private:
  RowPool& pool_;
  std::shared_ptr<const Sequence> parent_;
  int length_ = 0;
  std::vector<RowRun> runs_;
  std::vector<RowRun> own_;
};

}  // namespace ratoon
