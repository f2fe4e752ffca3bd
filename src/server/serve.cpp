#include "server/serve.h"

#include <malloc.h>
#include <semaphore.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "decide/prompter.h"
#include "device/cpu/machine.h"
#include "engine/scheduler.h"
#include "server/server.h"

namespace ratoon {
namespace {

// For cancelled requests to send their errors, and again for the device to stop.
constexpr std::chrono::seconds kGrace(2);

// What signal handlers share with the main thread.
sem_t stop_wanted;
std::atomic<bool> serving = false, signalled = false, failed = false;

void on_stop_signal(int signal) {
  if (!serving) _exit(EXIT_SUCCESS);
  if (signalled.exchange(true)) _exit(128 + signal);
  sem_post(&stop_wanted);
}

void exit_now(int /*signal*/ = 0) { _exit(failed ? EXIT_FAILURE : EXIT_SUCCESS); }

// Whatever any thread is then waiting for.
void exit_within(std::chrono::milliseconds time) {
  std::signal(SIGALRM, exit_now);
  alarm(std::chrono::ceil<std::chrono::seconds>(time).count());
}

void raise_descriptor_limit() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

// Every connection's thread could get a heap of its own, and each heap would keep the most that it ever held.
// So there are few, and this gives back what they do not use.
void tend_memory_until_stopped() {
  for (timespec until{}; clock_gettime(CLOCK_REALTIME, &until) == 0;) {
    ++until.tv_sec;
    if (sem_timedwait(&stop_wanted, &until) == 0) return;
#ifdef __GLIBC__
    malloc_trim(0);
#endif
  }
}

struct LoadedModel {
  LoadedModel(OpenCheckpoint opened, const ServeOptions& options)
      : outline(std::move(opened.outline)),
        scheduler(*outline.checkpoint().architecture, *opened.weights, options.engine, options.scheduler),
        assistant(outline, scheduler, {.draft_tokens = options.draft_tokens}),
        services{outline.checkpoint().name, scheduler, assistant, options.decisions, nullptr} {
    outline.check_draft_head(scheduler.has_draft_head());
    const Pretrained& checkpoint = outline.checkpoint();
    try {
      services.prompter = &prompter.emplace(checkpoint.tokenizer, outline.chat_template(),
                                            checkpoint.architecture->vocab_size());
    } catch (const InputError& error) {
      services.why_no_prompter = error.what();
    }
  }

  ChatOutline outline;
  Scheduler scheduler;
  Assistant assistant;
  std::optional<Prompter> prompter;
  Services services;
};

std::vector<Route> all_routes() {
  std::vector<Route> routes = chat_routes();
  for (Route& route : decision_routes()) routes.push_back(std::move(route));
  return routes;
}

// The CPU's cache takes its pages only as it fills.
std::size_t spare_memory(const EngineStatus& engine) {
  const std::size_t available = cpu::available_memory();
  return available - std::min(available, engine.device == "cpu" ? engine.memory.cache : 0);
}

}  // namespace

void serve(ServeOptions options, const std::function<OpenCheckpoint()>& open_checkpoint,
           const std::function<void(const ReadyServer&)>& on_ready) {
  sem_init(&stop_wanted, 0, 0);
  std::signal(SIGTERM, on_stop_signal);
  std::signal(SIGINT, on_stop_signal);
  raise_descriptor_limit();
#ifdef __GLIBC__
  mallopt(M_ARENA_MAX, 2);
#endif
  const auto& log = options.server.log;
  options.scheduler.on_fatal = [&log](const std::string& message) {
    failed = true;
    exit_within(2 * kGrace);
    log(fmt::format("ratoon: the device failed: {}\n", message));
    sem_post(&stop_wanted);
  };

  std::optional<LoadedModel> model;  // outlives the server's threads
  Server server(options.server, all_routes());
  if (server.is_exposed()) {
    log(fmt::format("ratoon: warning: whoever can reach {} may use it; set --api-key\n", server.url()));
  }
  model.emplace(open_checkpoint(), options);
  const EngineStatus& engine = model->scheduler.engine_status();
  const BodyLimits bodies =
      BodyLimits::within(options.request_memory.value_or(spare_memory(engine)), options.max_body_mb);
  server.open(model->services, bodies);
  serving = true;
  on_ready({server.url(), engine, model->scheduler.status(), bodies});

  tend_memory_until_stopped();
  if (!failed) {
    exit_within(options.drain_timeout + 2 * kGrace);
    server.drain(options.drain_timeout);
  }
  exit_within(2 * kGrace);
  // A device that has failed is not asked to free anything.
  if (!server.cancel(kGrace) || failed) exit_now();
}

}  // namespace ratoon
