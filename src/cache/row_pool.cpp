#include "cache/row_pool.h"

#include <algorithm>

#include "core/error.h"

namespace ratoon {

std::vector<RowRun> RowPool::take(int count) {
  if (count > available_) fail<Error>("the KV cache has {} rows free, and {} are needed", available_, count);
  available_ -= count;
  std::vector<RowRun> runs;
  while (count > 0) {
    const auto [first, length] = *free_.begin();
    const int taken = std::min(count, length);
    free_.erase(free_.begin());
    if (taken < length) free_[first + taken] = length - taken;
    runs.push_back({first, taken});
    count -= taken;
  }
  return runs;
}

void RowPool::give_back(RowRun run) {
  if (run.count == 0) return;
  available_ += run.count;
  if (const auto after = free_.find(run.first + run.count); after != free_.end()) {
    run.count += after->second;
    free_.erase(after);
  }
  if (auto before = free_.lower_bound(run.first); before != free_.begin()) {
    --before;
    if (before->first + before->second == run.first) {
      before->second += run.count;
      return;
    }
  }
  free_[run.first] = run.count;
}

}  // namespace ratoon
