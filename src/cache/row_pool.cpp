#include "cache/row_pool.h"

#include <algorithm>

#include "core/error.h"

namespace ratoon {

std::vector<RowRun> RowPool::take(int count) {
  if (count > available_)
    fail<CapacityError>("the KV cache has {} rows free, and {} are needed", available_, count);
  std::vector<RowRun> runs;
  for (auto range = holders_.begin(); count > 0; ++range) {
    if (range->second != 0) continue;
    runs.push_back({range->first, std::min(count, std::next(range)->first - range->first)});
    count -= runs.back().count;
  }
  for (const RowRun run : runs) share(run);
  return runs;
}

RowRun RowPool::take_spaced(int next) {
  if (available_ == 0) return take(1)[0];
  RowRun row{next, 1};
  if (std::prev(holders_.upper_bound(next))->second != 0) {
    constexpr int kGap = 256;
    int widest = 0;
    for (auto range = holders_.begin(); range->second >= 0 && widest < 2 * kGap; ++range) {
      const int width = std::next(range)->first - range->first;
      if (range->second != 0 || width <= widest) continue;
      widest = width;
      row.first = range->first + std::min(kGap, width / 2);
    }
  }
  share(row);
  return row;
}

int RowPool::unshared(RowRun run) const {
  const int end = run.first + run.count;
  int rows = 0;
  for (auto range = std::prev(holders_.upper_bound(run.first)); range->first < end; ++range) {
    if (range->second == 1)
      rows += std::min(end, std::next(range)->first) - std::max(run.first, range->first);
  }
  return rows;
}

void RowPool::change(RowRun run, int holders) {
  const auto split_at = [&](int row) {
    return holders_.try_emplace(row, std::prev(holders_.upper_bound(row))->second).first;
  };
  const auto first = split_at(run.first);
  const auto end = split_at(run.first + run.count);
  for (auto range = first; range != end; ++range) {
    const int rows = std::next(range)->first - range->first;
    if (range->second == 0) available_ -= rows;
    range->second += holders;
    if (range->second == 0) available_ += rows;
  }
  for (const auto edge : {end, first}) {
    if (edge != holders_.begin() && std::prev(edge)->second == edge->second) holders_.erase(edge);
  }
}

}  // namespace ratoon
