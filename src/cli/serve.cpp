#include "cli/serve.h"

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "cli/announce.h"
#include "cli/flags.h"
#include "cli/output.h"
#include "cli/policy_flags.h"
#include "cli/reply.h"
#include "core/error.h"
#include "policy/policy_runner.h"
#include "server/process.h"
#include "server/serve.h"
#include "server/serve_policy.h"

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
  PolicyOptions policy;
  // A flag that was given, of those that only this kind of model takes.
  std::string language_flag, policy_flag;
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

ServeOptions serve_options(const ServeArguments& arguments) {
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
  options.decisions = DecisionSetup::of(std::move(workflow), arguments.decide, reply.engine);
  return options;
}

void serve_language_model(const ReplyArguments& reply, const ServeOptions& options) {
  const auto on_ready = [&](const ReadyServer& ready) {
    announce(reply.model, reply.engine, ready.engine);
    note(fmt::format("the cache holds {} tokens; a request's body may have {} MiB\n",
                     ready.scheduler.cache_tokens, ready.bodies.each >> 20));
    note(fmt::format("the playground is at {}/\n", ready.url));
    print(fmt::format("listening on {}\n", ready.url));
  };
  const auto open_checkpoint = [&] {
    ChatOutline outline = read_outline(reply);
    options.decisions.check_model(outline, reply.engine);
    std::unique_ptr<Weights> weights = outline.checkpoint().open_weights(reply.engine);
    return OpenCheckpoint{std::move(outline), std::move(weights)};
  };
  serve(options, open_checkpoint, on_ready);
}

void serve_robot_policy(const ServeArguments& arguments, const ServeOptions& options) {
  const ReplyArguments& reply = arguments.reply;
  std::optional<PolicyRunner> runner;
  const auto load = [&] {
    check_device_flag(reply.engine);
    runner.emplace(PolicyOutline::read(reply.model, arguments.policy, reply.checkpoint), reply.engine);
    const PolicyOutline& outline = runner->outline();
    note_warnings(outline);
    const PolicyShape shape = outline.family->shape();
    return ServedPolicy{.name = outline.name,
                        .keys = outline.processor->keys(),
                        .chunk_length = shape.chunk_length,
                        .action_size = outline.processor->action_size(),
                        .noise_size = shape.noise_size,
                        .image_size = shape.image_side,
                        .default_prompt = arguments.policy.default_prompt,
                        .reset_pose = outline.reset_pose,
                        .noise_length = shape.noise_length(),
                        .modalities = outline.modalities,
                        .infer = [&](const ObservationView& seen, const InferOptions& how) {
                          return runner->infer(seen, how);
                        }};
  };
  const auto on_ready = [&](const std::string& url, const BodyLimits& bodies) {
    announce(reply.model, reply.engine, runner->status());
    note(fmt::format(
        "{}{}; a message may have {} MiB\n",
        runner->outline().modalities ? "GR00T's clients connect to tcp" : "openpi's clients connect to ws",
        url.substr(url.find(':')), bodies.each >> 20));
    print(fmt::format("listening on {}\n", url));
  };
  serve_policy({options.server, options.max_body_mb, options.drain_timeout}, load, on_ready);
}

void run(const ServeArguments& arguments) {
  const ReplyArguments& reply = arguments.reply;
  const ServeOptions options = serve_options(arguments);
  // Finding the kind of a model that is not cached takes a download.
  prepare_process();
  check_server_options(options.server);
  if (is_policy(reply.model, reply.checkpoint)) {
    if (!arguments.language_flag.empty()) {
      fail("{}: is for a language model, but {} is a robot policy", arguments.language_flag, reply.model);
    }
    return serve_robot_policy(arguments, options);
  }
  if (!arguments.policy_flag.empty()) {
    fail("{}: is for a robot policy, but {} is not one", arguments.policy_flag, reply.model);
  }
  serve_language_model(reply, options);
}

// Makes each flag write its name to `given`, unless one of `but` has it too.
FlagGroup noting(std::string& given, FlagGroup group, const FlagGroup& but = {}) {
  for (Flag& flag : group.flags) {
    if (std::ranges::count(but.flags, flag.name, &Flag::name) > 0) continue;
    flag.assign = [&given, name = flag.name, assign = flag.assign](const std::vector<std::string>& values) {
      given = name;
      assign(values);
    };
  }
  return group;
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
              count_flag("--max-queue", scheduler.max_queue, "Requests that may wait"),
              seconds_flag("--queue-timeout", scheduler.max_wait, "For a request to start"),
              draft_tokens_flag(arguments.reply),
              mtp_flag(arguments.reply),
          }};
}

FlagGroup limit_flags(ServeOptions& options) {
  ServerOptions& server = options.server;
  return {
      "Limits",
      {
          count_flag("--max-connections", server.max_connections, "Open at once"),
          count_flag("--max-body-mb", options.max_body_mb,
                     "Of a request, decompressed too [32, or less if memory is short]", kMaxBodyMb),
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
  std::string& language = arguments->language_flag;
  return {
      .name = "serve",
      .summary = "Serve decisions and chat over HTTP, or a robot policy to openpi's or GR00T's clients",
      .example = "ratoon serve --port 8000 --api-key secret",
      .groups = {server_flags(*arguments),
                 noting(language, checkpoint_flags(reply.model, reply.checkpoint),
                        policy_checkpoint_flags(reply.model, reply.checkpoint)),
                 noting(arguments->policy_flag, policy_flags(arguments->policy)),
                 noting(language, served_workflow_flags(*arguments)),
                 noting(language, prompt_flags(arguments->decide)),
                 noting(language, scheduling_flags(*arguments)), limit_flags(arguments->serve),
                 noting(language, engine, policy_engine_flags(reply.engine))},
      .run = [arguments] { run(*arguments); },
  };
}

}  // namespace ratoon
