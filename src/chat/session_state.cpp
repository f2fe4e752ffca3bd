#include "chat/session_state.h"

#include <algorithm>
#include <atomic>

#include "core/error.h"

namespace ratoon {

Session::Impl::Impl(std::shared_ptr<Host::Shared> shared)
    : host(std::move(shared)), sequence(host->engine.pool()) {
  // With a state for each session, giving up snapshots always makes room.
  if (const int states = host->engine.state_count(); states > 0 && std::ssize(host->sessions) == states) {
    fail("a hybrid model has one session for each of its {} recurrent states, which snapshot_budget_mb sets",
         states);
  }
  // Counted across models, so that no boundary passes for another's.
  static std::atomic<std::uint64_t> made = 0;
  id = ++made;
  host->sessions.push_back(this);
}

Session::Impl::~Impl() {
  const std::lock_guard lock(host->mutex);
  std::erase(host->sessions, this);
  sequence = Sequence(host->engine.pool());
  snapshots = {};
}

void Session::Impl::take_snapshot() {
  if (sequence.state) snapshots.add({length(), sequence.state, final_state});
}

void Session::Impl::make_room_for_state() {
  while (!host->engine.new_pass().can_keep_state(sequence)) {
    Impl* richest =
        std::ranges::max(host->sessions, {}, [](const Impl* other) { return other->snapshots.size(); });
    if (!richest->snapshots.thin(richest->length())) throw Error("every recurrent state is in use");
  }
}

void Session::Impl::rewrite(int keep, std::span<const Token> suffix) {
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
    fail("the KV cache has room for {} more tokens, not {}: other sessions of this model hold the rest", room,
         unread.size());
  }

  ++changes;
  tokens.resize(start.position);
  snapshots.drop_after(start.position);
  sequence.truncate(start.position);
  sequence.state = std::move(start.state);
  final_state = std::move(start.final_state);
  for (std::span<const Token> rest = unread; !rest.empty();) {
    take_snapshot();
    make_room_for_state();
    Pass pass = engine.new_pass(static_cast<int>(rest.size()));
    const auto chunk = rest.first(std::min<std::size_t>(pass.room(sequence), rest.size()));
    rest = rest.subspan(chunk.size());
    pass.add(sequence, chunk, {.outputs = 1});
    final_state = engine.fetch(engine.step(pass, final_state), 0);
    tokens.insert(tokens.end(), chunk.begin(), chunk.end());
  }
}

}  // namespace ratoon
