// Which recurrent states the prefix tree keeps, and where.
#include <algorithm>

#include "cache/prefix_tree.h"

namespace ratoon {
namespace {

// Reading fewer tokens again costs no more than parking a state and fetching it.
constexpr int kWorthParking = 256;
// As stale as a new spare snapshot that saves a short message.
constexpr double kWorthLittle = 128;

}  // namespace

int PrefixTree::tokens_saved(const Node& node) {
  const Node* before = node.parent;
  while (before != nullptr && !before->snapshot) before = before->parent;
  return node.end - (before == nullptr ? 0 : before->end);
}

// A spare snapshot ages faster than a likely one, the more so the less it saves. Dropping it makes the next
// one save more, so a long sequence's snapshots thin out evenly.
double PrefixTree::staleness(const Node& node) const {
  const auto age = static_cast<double>(clock_ - node.snapshot->used + 1);
  return node.snapshot->likely ? age : age * (4 + 4096.0 / tokens_saved(node));
}

PrefixTree::Node* PrefixTree::stalest(bool parked, const State& own) const {
  Node* found = nullptr;
  double most = 0;
  for (Node* node : snapshots_) {
    const State& state = node->snapshot->state;
    if (node->snapshot->parked != parked || state.use_count() > (state == own ? 2 : 1)) continue;
    if (const double stale = staleness(*node); stale > most) {
      most = stale;
      found = node;
    }
  }
  return found;
}

void PrefixTree::drop_snapshot(Node& node) {
  if (node.snapshot) std::erase(snapshots_, &node);
  node.snapshot.reset();
}

// Takes a snapshot off the device.
void PrefixTree::displace(Node& node) {
  Snapshot& snapshot = *node.snapshot;
  if (!snapshot.likely && tokens_saved(node) < kWorthParking) return drop_snapshot(node);
  if (states_->parked.available() == 0) {
    Node* other = stalest(true);
    if (other == nullptr || staleness(*other) < staleness(node)) return drop_snapshot(node);
    drop_snapshot(*other);
  }
  State parked = take_state(states_->parked);
  states_->copy(*snapshot.state, *parked);
  snapshot.state = std::move(parked);
  snapshot.parked = true;
}

bool PrefixTree::free_state(const State& own) {
  if (!states_ || own.use_count() == 1 || states_->device.available() > 0) return true;
  Node* node = stalest(false, own);
  if (node != nullptr) displace(*node);
  return node != nullptr;
}

bool PrefixTree::free_states_cheaply(int count) {
  while (states_->device.available() < count) {
    Node* node = stalest(false);
    if (node == nullptr || staleness(*node) < kWorthLittle) return false;
    displace(*node);
  }
  return true;
}

std::optional<PrefixTree::Start> PrefixTree::resume(Prefix prefix) {
  Node& node = *descend(prefix);
  touch(&node);
  Start start{rows_to(node)};
  if (!states_) return start;
  Snapshot& snapshot = *node.snapshot;
  snapshot.used = clock_;
  if (snapshot.parked) {
    // Holding it keeps its place from going to the state that makes room for it.
    const State parked = snapshot.state;
    if (!free_state()) return {};
    snapshot.state = take_state(states_->device);
    snapshot.parked = false;
    states_->copy(*parked, *snapshot.state);
  }
  start.sequence.state = snapshot.state;
  start.final_state = snapshot.final_state;
  return start;
}

void PrefixTree::keep(Prefix prefix, State state, FinalState final_state, bool likely) {
  Node& node = *descend(prefix);
  if (!node.snapshot) snapshots_.push_back(&node);
  likely = likely || (node.snapshot && node.snapshot->likely);
  node.snapshot = {std::move(state), std::move(final_state), likely, false, clock_};
}

void PrefixTree::visit(Prefix prefix, std::span<const int> likely) {
  ++clock_;
  Node* node = descend(prefix);
  touch(node);
  for (; node != nullptr; node = node->parent) {
    if (!node->snapshot) continue;
    node->snapshot->likely = std::ranges::count(likely, node->end) > 0;
    if (node->snapshot->likely) node->snapshot->used = clock_;
  }
}

}  // namespace ratoon
