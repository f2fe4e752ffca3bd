#include "chat/session_state.h"

#include <algorithm>
#include <atomic>

#include "core/error.h"

namespace ratoon {
namespace {

// Small passes are no slower on the CPU, and give more snapshots and more chances to cancel.
constexpr int kCpuRows = 480;
// Who cuts back once often cuts a little more, so reading again leaves a snapshot this near the end.
constexpr int kNearEnd = 64;

}  // namespace

SessionState::SessionState(std::shared_ptr<Host::Shared> shared)
    : host(std::move(shared)), sequence(host->engine.pool()) {
  // With a state for each session, giving up snapshots always makes room.
  if (const int states = host->engine.cache_shape().states;
      states > 0 && std::ssize(host->sessions) == states) {
    fail<CapacityError>(
        "a hybrid model has at most one session for each of its {} recurrent states, which "
        "snapshot_budget_mb sets",
        states);
  }
  // Counted across models, so that no boundary passes for another's.
  static std::atomic<std::uint64_t> made = 0;
  id = ++made;
  host->sessions.push_back(this);
}

SessionState::~SessionState() {
  const std::lock_guard lock(host->mutex);
  std::erase(host->sessions, this);
  forget();
}

void SessionState::forget() {
  ++changes;
  tokens.clear();
  sequence = Sequence(host->engine.pool());
  snapshots = {};
}

void SessionState::take_snapshot(bool asked) {
  if (sequence.state) snapshots.add({length(), sequence.state, final_state, asked});
}

void SessionState::make_room_for_state() {
  while (!host->engine.new_pass().can_keep_state(sequence)) {
    SessionState* richest = std::ranges::max(
        host->sessions, {}, [](const SessionState* other) { return other->snapshots.size(); });
    if (!richest->snapshots.thin(richest->length())) throw Error("every recurrent state is in use");
  }
}

Progress SessionState::rewrite(int keep, std::span<const Token> suffix, const ProgressCallback& on_progress) {
  Engine& engine = host->engine;
  engine.limits().check_tokens(suffix);
  engine.limits().check_length(keep + suffix.size());

  Snapshots::Snapshot start{keep, sequence.state, final_state};
  if (keep < length()) {
    // Without a recurrent state, the last token alone is read again, for its final state.
    start = engine.states() != nullptr ? snapshots.nearest(keep) : Snapshots::Snapshot{std::max(keep - 1, 0)};
  }
  std::vector<Token> unread(tokens.begin() + start.position, tokens.begin() + keep);
  unread.insert(unread.end(), suffix.begin(), suffix.end());
  if (const int room = engine.pool().available() + sequence.freed_by_truncating(start.position);
      room < std::ssize(unread)) {
    fail<CapacityError>(
        "the KV cache has room for {} more tokens, not {}: other sessions of this model hold the rest", room,
        unread.size());
  }

  ++changes;
  tokens.resize(start.position);
  snapshots.drop_after(start.position);
  sequence.truncate(start.position);
  sequence.state = std::move(start.state);
  final_state = std::move(start.final_state);
  const int most = engine.device().is_gpu() ? engine.limits().rows : kCpuRows;
  Progress progress{0, static_cast<int>(unread.size())};
  while (progress.read_tokens < progress.total_tokens && (!on_progress || on_progress(progress))) {
    const int left = progress.total_tokens - progress.read_tokens;
    take_snapshot(progress.read_tokens == 0 && start.position == keep);
    make_room_for_state();
    Pass pass = engine.new_pass(left);
    const auto chunk = std::span(unread).subspan(
        progress.read_tokens, std::min({pass.room(sequence), most,
                                        suffix.empty() && left > 4 * kNearEnd ? left - kNearEnd : left}));
    try {
      pass.add(sequence, chunk, {.outputs = 1, .previous = &final_state});
      final_state = engine.fetch(engine.run(pass).states, 0);
    } catch (...) {
      forget();
      throw;
    }
    tokens.insert(tokens.end(), chunk.begin(), chunk.end());
    progress.read_tokens += static_cast<int>(chunk.size());
  }
  return progress;
}

}  // namespace ratoon
