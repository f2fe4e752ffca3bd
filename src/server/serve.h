#pragma once

#include "chat/chat_outline.h"
#include "engine/scheduler_status.h"
#include "engine/status.h"
#include "ratoon/options.h"
#include "server/decision_setup.h"
#include "server/server_options.h"

namespace ratoon {

struct OpenCheckpoint {
  ChatOutline outline;
  std::unique_ptr<Weights> weights;
};

struct ServeOptions {
  ServerOptions server;
  EngineOptions engine;
  SchedulerOptions scheduler;
  DecisionSetup decisions;
  std::optional<int> draft_tokens;
  int max_body_mb = 0;                        // 0 chooses from the free memory
  std::optional<std::size_t> request_memory;  // for all open requests; default: what is spare
  std::chrono::milliseconds drain_timeout = std::chrono::seconds(20);
};

// What there is to say once requests are taken.
struct ReadyServer {
  std::string url;
  EngineStatus engine;
  SchedulerStatus scheduler;
  BodyLimits bodies;
};

// Listens, loads a model, and serves it until SIGTERM or SIGINT. This is the rest of a process's life: it
// takes over those signals, and exits if the device fails (with status 1) or will not stop.
void serve(ServeOptions options, const std::function<OpenCheckpoint()>& open_checkpoint,
           const std::function<void(const ReadyServer&)>& on_ready);

}  // namespace ratoon
