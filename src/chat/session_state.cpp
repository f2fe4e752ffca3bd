#include "chat/session_state.h"

#include <algorithm>
#include <atomic>

#include "core/error.h"
#include "core/interrupt.h"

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

Boundary SessionState::boundary() const {
  Boundary now;
  now.position_ = length();
  now.session_ = id;
  now.change_ = changes;
  return now;
}

void SessionState::check(const Boundary& boundary) const {
  if (boundary.session_ != id) fail("the boundary belongs to another session");
  if (boundary.change_ != changes) {
    fail("the boundary at position {} is stale: the session has changed since, and holds {} tokens",
         boundary.position_, length());
  }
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
  const bool continues = start.position == keep;
  go_back(std::move(start));
  const int most = engine.device().is_gpu() ? engine.limits().rows : kCpuRows;
  Progress progress{0, static_cast<int>(unread.size())};
  std::exception_ptr interruption;
  try {
    while (progress.read_tokens < progress.total_tokens && (!on_progress || on_progress(progress))) {
      const int left = progress.total_tokens - progress.read_tokens;
      take_snapshot(progress.read_tokens == 0 && continues);
      make_room_for_state();
      Pass pass = engine.new_pass(left);
      const int count = std::min(
          {pass.room(sequence), most, suffix.empty() && left > 4 * kNearEnd ? left - kNearEnd : left});
      read(std::move(pass), std::span(unread).subspan(progress.read_tokens, count));
      progress.read_tokens += count;
    }
  } catch (...) {
    interruption = std::current_exception();
  }
  // A dense model that was cut back and stopped at once still needs a final state.
  if (!tokens.empty() && final_state.empty()) {
    const Interruptible never(nullptr);
    read(engine.new_pass(), std::span(unread).first(1));
  }
  if (interruption) std::rethrow_exception(interruption);
  return progress;
}

void SessionState::go_back(Snapshots::Snapshot to) {
  tokens.resize(to.position);
  snapshots.drop_after(to.position);
  sequence.truncate(to.position);
  sequence.state = std::move(to.state);
  final_state = std::move(to.final_state);
}

void SessionState::read(Pass pass, std::span<const Token> chunk) {
  Engine& engine = host->engine;
  try {
    pass.add(sequence, chunk, {.outputs = 1, .previous = &final_state});
    final_state = engine.fetch(engine.run(pass).states, 0);
  } catch (const DeviceError&) {
    forget();
    throw;
  } catch (...) {
    // The recurrent state may be half written, but no snapshot is.
    go_back(engine.states() != nullptr ? snapshots.nearest(length())
                                       : Snapshots::Snapshot{length(), nullptr, final_state});
    throw;
  }
  tokens.insert(tokens.end(), chunk.begin(), chunk.end());
}

}  // namespace ratoon
