#include "server/serve_policy.h"

#include <malloc.h>

#include "device/cpu/machine.h"
#include "http/reply_socket.h"
#include "server/groot/conversation.h"
#include "server/openpi/robot_session.h"
#include "server/process.h"

namespace ratoon {
namespace {

// Counts the inferences that are open. They take turns, so each begins when another ends.
class Turns {
 public:
  void enter() {
    const std::lock_guard lock(mutex_);
    if (open_++ == 0) since_ = http::Clock::now();
  }

  void leave() {
    const std::lock_guard lock(mutex_);
    --open_;
    since_ = http::Clock::now();
  }

  InferenceStatus status() const {
    const std::lock_guard lock(mutex_);
    if (open_ == 0) return {};
    return {open_, std::chrono::duration_cast<std::chrono::milliseconds>(http::Clock::now() - since_)};
  }

 private:
  mutable std::mutex mutex_;
  int open_ = 0;
  http::Clock::time_point since_;
};

class LoadedPolicy final : public ServedModel {
 public:
  LoadedPolicy(ServedPolicy policy, openpi::RobotSession::OnFatal on_fatal)
      : policy_(std::move(policy)), on_fatal_(std::move(on_fatal)) {
    policy_.infer = [this, infer = std::move(policy_.infer)](const auto& observation, const auto& options) {
      turns_.enter();
      const std::unique_ptr<Turns, void (*)(Turns*)> turn(&turns_, [](Turns* turns) { turns->leave(); });
      return infer(observation, options);
    };
  }

  void answer(const Route& /*route*/, HttpExchange& exchange, Server& server) override {
    if (policy_.modalities)
      http::refuse(404,
                   "this server has a GR00T policy; connect to this port with ZeroMQ, as GR00T's clients do");
    if (exchange.header("upgrade").empty()) {
      exchange.add_headers({{"Upgrade", "websocket"}});
      http::refuse(426, "this server has a robot policy; connect with a WebSocket, as openpi's clients do");
    }
    openpi::RobotSession(policy_, exchange, server, on_fatal_).run();
  }
  bool take_over(http::Connection& connection, Server& server) override {
    if (!http::ReplySocket::is_wanted(connection)) return false;
    groot::converse(policy_, connection, server, on_fatal_);
    return true;
  }
  std::chrono::milliseconds pass_time() const override { return turns_.status().pass_time; }
  std::string render(const Metrics& metrics) const override { return metrics.render(turns_.status()); }

 private:
  ServedPolicy policy_;
  openpi::RobotSession::OnFatal on_fatal_;
  Turns turns_;
};

// Each inference takes and frees megabytes for its frames. Were they given back, each would fault them in.
void keep_freed_memory() {
#ifdef __GLIBC__
  malloc_trim(0);  // what loading left
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
#endif
}

}  // namespace

void serve_policy(const PolicyServeOptions& options, const std::function<ServedPolicy()>& load,
                  const std::function<void(const std::string& url, const BodyLimits&)>& on_ready) {
  prepare_process();
  // The port opens only afterwards, since openpi's clients may wait for a closed one, but never for a 503.
  LoadedPolicy policy(load(), [&](const std::string& why) { stop_for_failed_device(options.server, why); });
  keep_freed_memory();
  const BodyLimits bodies = BodyLimits::within(cpu::available_memory(), options.max_body_mb);
  // Any other path is the socket's, as on openpi's server.
  Server server(options.server, {{"GET", std::string(kPlainHealth), nullptr, openai_error_body},
                                 {"GET", "/*", nullptr, openai_error_body}});
  server.open(policy, bodies);
  warn_if_exposed(server, options.server);
  run_until_stopped(server, options.drain_timeout, [&] { on_ready(server.url(), bodies); }, [] {});
}

}  // namespace ratoon
