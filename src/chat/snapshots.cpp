#include "chat/snapshots.h"

#include <cmath>

namespace ratoon {

void Snapshots::add(Snapshot snapshot) {
  Snapshot& place = kept_[snapshot.position];
  snapshot.asked = snapshot.asked || place.asked;
  place = std::move(snapshot);
}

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
    // The tokens that it saves, times the chance of going back to it or just past it, which falls with age. A
    // caller's own boundary is as likely as a long stretch of other positions.
    const double age = length - entry->first + 1;
    const double chance =
        (next - entry->first + 1) / (age * (length - next + 64)) + (entry->second.asked ? 16 / age : 0);
    const double cost = (entry->first - previous) * chance;
    if (cost >= least) continue;
    least = cost;
    cheapest = entry;
  }
  if (cheapest == kept_.end()) return false;
  kept_.erase(cheapest);
  return true;
}

}  // namespace ratoon
