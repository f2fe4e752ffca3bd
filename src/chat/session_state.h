// What Host and Session hide.
#pragma once

#include <mutex>

#include "chat/drafter.h"
#include "chat/host.h"
#include "chat/snapshots.h"
#include "engine/engine.h"

namespace ratoon {

struct Host::Shared {
  Shared(const Architecture& architecture, const Weights& weights, const EngineOptions& options,
         DecodeDefaults defaults)
      : engine(architecture, weights, options, Engine::Drafts::yes), defaults(std::move(defaults)) {}

  Engine engine;
  DecodeDefaults defaults;
  // Recursive, so that a callback that uses a session gets an error and not a deadlock.
  std::recursive_timed_mutex mutex;
  bool busy = false;
  std::vector<SessionState*> sessions;
};

// The engine, for one operation of one session.
class Turn {
 public:
  explicit Turn(Host::Shared& host);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { host_.busy = false; }

 private:
  Host::Shared& host_;
  std::unique_lock<std::recursive_timed_mutex> lock_;
};

// All of it stands at the end of `tokens`. The next token is not part of it: that depends on how it is drawn,
// and comes from `final_state` when a reply begins. Call the methods during a Turn.
struct SessionState {
  explicit SessionState(std::shared_ptr<Host::Shared> shared);
  SessionState(const SessionState&) = delete;
  SessionState& operator=(const SessionState&) = delete;
  ~SessionState();

  int length() const { return static_cast<int>(tokens.size()); }
  Boundary boundary() const;
  // Throws InputError unless it is the present one.
  void check(const Boundary& boundary) const;

  // Makes the tokens the first `keep` of the present ones, then `suffix`.
  Progress rewrite(int keep, std::span<const Token> suffix, const ProgressCallback& on_progress = {});
  // `asked` marks a place where the caller ended a call, and so is likely to come back to.
  void take_snapshot(bool asked);
  // For when a pass has failed, and the sequence may be ahead of the tokens.
  void forget();
  // Gives up snapshots until the recurrent state can be advanced.
  void make_room_for_state();

  std::shared_ptr<Host::Shared> host;
  std::uint64_t id = 0;
  std::uint64_t changes = 0;
  std::vector<Token> tokens;
  Sequence sequence;  // keys and values, the draft head's among them, and the recurrent state
  FinalState final_state;
  Snapshots snapshots;
  DraftPolicy draft_policy;

 private:
  void go_back(Snapshots::Snapshot to);
  // Runs a pass. An interruption leaves the session before it.
  void read(Pass pass, std::span<const Token> chunk);
};

}  // namespace ratoon
