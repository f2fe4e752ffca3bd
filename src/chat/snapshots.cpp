#include "chat/snapshots.h"

#include <cmath>

namespace ratoon {

Snapshots::Snapshot Snapshots::nearest(int position) const {
  const auto after = kept_.upper_bound(position);
  return after == kept_.begin() ? Snapshot{} : std::prev(after)->second;
}

bool Snapshots::thin(int length) {
  auto cheapest = kept_.end();
  double least = INFINITY;
  int previous = 0;
  for (auto entry = kept_.begin(); entry != kept_.end(); previous = entry++->first) {
    const int next = std::next(entry) == kept_.end() ? length : std::next(entry)->first;
    const double cost = (next - previous) / (length - entry->first + 1.0);
    if (cost >= least) continue;
    least = cost;
    cheapest = entry;
  }
  if (cheapest == kept_.end()) return false;
  kept_.erase(cheapest);
  return true;
}

}  // namespace ratoon
