#include "chat/session_state.h"
#include "core/error.h"
#include "core/interrupt.h"

namespace ratoon {

Host::Host(const Architecture& architecture, const Weights& weights, const EngineOptions& options,
           DecodeDefaults defaults) {
  check_decode_options({.sampling = defaults.sampling});
  shared_ = std::make_shared<Shared>(architecture, weights, options, std::move(defaults));
}

Session Host::new_session() const {
  const Turn turn(*shared_);
  return Session(std::make_unique<SessionState>(shared_));
}

EngineStatus Host::status() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->engine.status();
}

int Host::max_context() const { return shared_->engine.max_context(); }

bool Host::has_mtp() const { return shared_->engine.has_draft_head(); }

Turn::Turn(Host::Shared& host) : host_(host), lock_(wait_for_turn(host.mutex)) {
  if (std::exchange(host.busy, true)) fail("a token callback must not use the model's sessions");
}

}  // namespace ratoon
