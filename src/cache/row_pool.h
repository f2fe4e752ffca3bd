#pragma once

#include <map>
#include <vector>

#include "ratoon/attention.h"

namespace ratoon {

// Hands out rows of the KV slots, or recurrent states. A row has the same number in every layer.
class RowPool {
 public:
  explicit RowPool(int rows, int first = 0) { give_back({first, rows}); }
  RowPool(const RowPool&) = delete;
  RowPool& operator=(const RowPool&) = delete;

  int available() const { return available_; }

  // The lowest free rows, which keeps memory that was never needed untouched. Throws Error if too few are.
  std::vector<RowRun> take(int count);
  void give_back(RowRun run);

 private:
  std::map<int, int> free_;  // first row to count; no two runs touch
  int available_ = 0;
};

}  // namespace ratoon
