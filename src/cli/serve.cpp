#include "cli/serve.h"

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "cli/announce.h"
#include "cli/flags.h"
#include "cli/output.h"
#include "cli/reply.h"
#include "core/error.h"
#include "server/serve.h"

namespace ratoon {
namespace {

constexpr const char* kKeyVariable = "RATOON_API_KEY";
constexpr int kMaxPort = 65535;
constexpr int kMaxBodyMb = 1024;

struct ServeArguments {
  ReplyArguments reply;
  ServeOptions serve;
  std::string workflow;
  DecideOptions decide;
  std::optional<int> port, host_cache_mb;
};

// A key that no header can carry would lock everyone out, and an empty one would let everyone in.
std::string read_api_key(const std::string& flag) {
  const char* variable = std::getenv(kKeyVariable);
  if (flag.empty() && variable == nullptr) return "";
  std::string key = flag.empty() ? variable : flag;
  const char* source = flag.empty() ? kKeyVariable : "--api-key";
  if (key.empty()) fail("{}: must not be empty; unset it to serve without a key", source);
  if (!std::ranges::all_of(key, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    fail("{}: must be printable ASCII without spaces", source);
  }
  return key;
}

void run(const ServeArguments& arguments) {
  const ReplyArguments& reply = arguments.reply;
  ServeOptions options = arguments.serve;
  options.server.port = arguments.port.value_or(options.server.port);
  options.server.api_key = read_api_key(options.server.api_key);
  options.server.log = note;
  options.engine = reply.engine;
  options.scheduler.host_cache_mb = arguments.host_cache_mb.value_or(options.scheduler.host_cache_mb);
  options.draft_tokens = reply.decode.draft_tokens;
  std::optional<Workflow> workflow;
  if (!arguments.workflow.empty()) workflow = Workflow::load(arguments.workflow);
  const DecisionSetup decisions = DecisionSetup::of(std::move(workflow), arguments.decide, reply.engine);
  options.decisions = decisions;

  const auto on_ready = [&](const ReadyServer& ready) {
    announce(reply.model, reply.engine, ready.engine);
    note(fmt::format("the cache holds {} tokens; a request's body may have {} MiB\n",
                     ready.scheduler.cache_tokens, ready.bodies.each >> 20));
    note(fmt::format("the playground is at {}/\n", ready.url));
    print(fmt::format("listening on {}\n", ready.url));
  };
  const auto open_checkpoint = [&] {
    ChatOutline outline = read_outline(reply);
    decisions.check_model(outline, reply.engine);
    std::unique_ptr<Weights> weights = outline.checkpoint().open_weights(reply.engine);
    return OpenCheckpoint{std::move(outline), std::move(weights)};
  };
  serve(std::move(options), open_checkpoint, on_ready);
}

FlagGroup server_flags(ServeArguments& arguments) {
  ServerOptions& server = arguments.serve.server;
  return {"Server",
          {
              name_flag("--host", "ADDRESS", server.host, "To listen on"),
              range_flag("--port", arguments.port, 0, kMaxPort, "0 takes a free one [8000]"),
              name_flag("--api-key", "KEY", server.api_key, "That clients must send [$RATOON_API_KEY]"),
              list_flag("--allow-origin", "ORIGIN", server.allowed_origins,
                        "Sites whose pages may call the server; * is all"),
          }};
}

FlagGroup served_workflow_flags(ServeArguments& arguments) {
  return {"Decisions",
          {
              name_flag("--workflow", "FILE", arguments.workflow,
                        "The questions of requests that bring none [the calibration's]"),
              calibration_flag(arguments.decide),
          }};
}

FlagGroup scheduling_flags(ServeArguments& arguments) {
  SchedulerOptions& scheduler = arguments.serve.scheduler;
  return {"Cache and scheduling",
          {
              count_flag("--cache-mb", scheduler.cache_mb,
                         "Memory for the cache [by the model and the free memory]"),
              range_flag("--host-cache-mb", arguments.host_cache_mb, 0, std::numeric_limits<int>::max(),
                         "Host memory for saved states, beside a GPU [by the free memory]"),
              count_flag("--chunk-tokens", scheduler.chunk_tokens,
                         "Prompt tokens in a pass, at most [by the device]"),
              draft_tokens_flag(arguments.reply),
              mtp_flag(arguments.reply),
          }};
}

FlagGroup limit_flags(ServeOptions& options) {
  ServerOptions& server = options.server;
  return {
      "Limits",
      {
          count_flag("--max-queue", options.scheduler.max_queue, "Requests that may wait"),
          count_flag("--max-connections", server.max_connections, "Open at once"),
          count_flag("--max-body-mb", options.max_body_mb,
                     "Of a request, decompressed too [32, or less if memory is short]", kMaxBodyMb),
          seconds_flag("--queue-timeout", options.scheduler.max_wait, "For a request to start"),
          seconds_flag("--header-timeout", server.timeouts.header, "For a request's headers to arrive"),
          seconds_flag("--client-timeout", server.timeouts.client,
                       "For a body, a client that is not reading, or an idle one"),
          seconds_flag("--stall-timeout", server.stall_timeout, "For a pass, before /health fails"),
          seconds_flag("--drain-timeout", options.drain_timeout, "For open requests to end after SIGTERM"),
      }};
}

}  // namespace

Command serve_command() {
  const auto arguments = std::make_shared<ServeArguments>();
  ReplyArguments& reply = arguments->reply;
  reply.model = kDefaultModel;
  FlagGroup engine = engine_flags(reply.engine);
  // Saved states are part of --cache-mb.
  std::erase_if(engine.flags, [](const Flag& flag) { return flag.name == "--snapshot-budget-mb"; });
  return {
      .name = "serve",
      .summary = "Serve decisions and chat over HTTP",
      .example = "ratoon serve --port 8000 --api-key secret",
      .groups = {server_flags(*arguments), checkpoint_flags(reply.model, reply.checkpoint),
                 served_workflow_flags(*arguments), prompt_flags(arguments->decide),
                 scheduling_flags(*arguments), limit_flags(arguments->serve), engine},
      .run = [arguments] { run(*arguments); },
  };
}

}  // namespace ratoon
