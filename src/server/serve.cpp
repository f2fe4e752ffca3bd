#include "server/serve.h"

#include <malloc.h>

#include <algorithm>

#include "decide/prompter.h"
#include "device/cpu/machine.h"
#include "engine/scheduler.h"
#include "server/http_exchange.h"
#include "server/playground.h"
#include "server/process.h"
#include "server/server.h"

namespace ratoon {
namespace {

// Every connection's thread could get a heap of its own, and each heap would keep the most that it ever held.
// So there are few, and this gives back what they do not use.
void trim_heaps() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

// A JSON value takes memory however short it is, in each of a request's copies: a tool's schema has seven.
// Marks inside strings count too, since a call's arguments are JSON in a string.
std::size_t memory_for_values(std::string_view json) {
  constexpr std::size_t kPlace = 128;  // in an array or an object
  constexpr std::size_t kBlock = 384;  // that a string, an array or an object has besides
  const auto count = [&](char mark) { return static_cast<std::size_t>(std::ranges::count(json, mark)); };
  return kPlace * count(',') + kBlock * (count('"') / 2 + count('[') + count('{'));
}

struct LoadedModel final : ServedModel {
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

  void answer(const Route& route, HttpExchange& exchange, Server& server) override {
    exchange.read_body(server.budget());
    exchange.reserve_memory(memory_for_values(exchange.body()));
    route.handle(exchange, services);
  }
  std::chrono::milliseconds pass_time() const override { return scheduler.status().pass_time; }
  std::string render(const Metrics& metrics) const override { return metrics.render(scheduler.status()); }

  ChatOutline outline;
  Scheduler scheduler;
  Assistant assistant;
  std::optional<Prompter> prompter;
  Services services;
};

std::vector<Route> all_routes() {
  std::vector<Route> routes = chat_routes();
  for (Route& route : decision_routes()) routes.push_back(std::move(route));
  for (const std::string_view path : {kPlaygroundPage, kPlaygroundFiles}) {
    routes.push_back({"GET", std::string(path), nullptr, openai_error_body});
  }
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
  prepare_process();
#ifdef __GLIBC__
  mallopt(M_ARENA_MAX, 2);
#endif
  options.scheduler.on_fatal = [&server = options.server](const std::string& message) {
    stop_for_failed_device(server, message);
  };

  std::optional<LoadedModel> model;  // outlives the server's threads
  Server server(options.server, all_routes());
  warn_if_exposed(server, options.server);
  model.emplace(open_checkpoint(), options);
  const EngineStatus& engine = model->scheduler.engine_status();
  const BodyLimits bodies =
      BodyLimits::within(options.request_memory.value_or(spare_memory(engine)), options.max_body_mb);
  server.open(*model, bodies);
  const auto say_ready = [&] { on_ready({server.url(), engine, model->scheduler.status(), bodies}); };
  run_until_stopped(server, options.drain_timeout, say_ready, trim_heaps);
}

}  // namespace ratoon
