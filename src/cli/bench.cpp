#include "cli/bench.h"

#include <algorithm>
#include <cmath>

#include "chat/session_state.h"
#include "checkpoint/hub.h"
#include "checkpoint/quantisation.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/seeded.h"
#include "cli/announce.h"
#include "cli/flags.h"
#include "cli/output.h"
#include "cli/workloads.h"
#include "cli/workloads_fast.h"
#include "cli/workloads_policy.h"
#include "cli/workloads_session.h"
#include "core/error.h"
#include "core/json.h"
#include "core/stopwatch.h"
#include "engine/engine.h"

namespace ratoon {
namespace {

struct BenchArguments {
  std::vector<std::string> workloads;
  bool json = false;
  int runs = 0;
  std::string model;
  CheckpointOptions checkpoint;
  EngineOptions engine;
  DecideOptions decide;
};

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}

double p99(std::vector<double> times) {
  std::ranges::sort(times);
  return times[ceil_div<std::size_t>(99 * times.size(), 100) - 1];
}

void check_length(const std::string& workload, int tokens, int context) {
  if (tokens > context)
    fail("workload {} has a prompt of {} tokens, over the context of {}", workload, tokens, context);
}

void print_times(const BenchArguments& arguments, const EngineStatus& status, const Device& device,
                 const std::string& workload, const std::vector<double>& times, const Json& more) {
  const std::size_t peak = device.peak_memory();
  if (!arguments.json) {
    print(fmt::format("{:<16} median {:.3f} ms, p99 {:.3f} ms, peak {} MiB ({}, {})\n", workload,
                      median(times), p99(times), peak >> 20, status.hardware, precision_of(status)));
    return;
  }
  Json line = {
      {"workload", workload},
      {"device", status.device},
      {"weights", name_of(arguments.engine.weights)},
      {"quantised_weights", status.quantised},
      {"exact_activations", arguments.engine.exact_activations},
      {"kv_cache", name_of(arguments.engine.kv_cache)},
      {"exact_draft_head", arguments.engine.exact_draft_head},
      {"portable_kernels", arguments.engine.portable_kernels},
      {"median_ms", median(times)},
      {"p99_ms", p99(times)},
      {"peak_bytes", peak},
      {"planned_bytes", status.memory.total()},
      {"model", arguments.model.empty() ? "seeded" : arguments.model},
      {"hardware", status.hardware},
      {"dtype", name_of(status.dtype)},
      {"runs", times.size()},
      {"kernel_fallbacks", status.fallbacks},
  };
  line.update(more);
  print(line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
}

// Times workloads of one kind, on one model.
class Bench {
 public:
  Bench(const BenchArguments& arguments, const Config& seeded_shape)
      : arguments_(arguments), options_(arguments.engine) {
    const std::filesystem::path files = seeded() ? "" : folder(CheckpointFiles::without_weights);
    architecture_ = read_architecture(seeded() ? seeded_shape : Config::read(files / "config.json"));
    if (!seeded()) Quantisation::read(files);  // for its refusals
    check_context_flag(options_, architecture_->max_positions());
    gpu_ = open_device(options_.device)->name() != "cpu";
    // The published figures are for bfloat16.
    if (!options_.dtype && gpu_) options_.dtype = DType::bfloat16;
  }

  void decide(const std::vector<DecideWorkload>& workloads) {
    const auto check_lengths = [&](int context) {
      for (const DecideWorkload& workload : workloads)
        check_length(workload.name, workload.longest_prompt(), context);
    };
    check_lengths(context_bound());
    Engine engine(*architecture_, *weights(), options_);
    check_lengths(engine.max_context());
    const int warm_runs = gpu_ ? 3 : 1;
    for (const DecideWorkload& workload : workloads) {
      std::vector<double> times;
      ScoringReport last;
      for (int run = -warm_runs; run < runs(100); ++run) {
        const std::vector<ScoringTask> tasks = workload.tasks(architecture_->vocab_size(), run + warm_runs);
        const Stopwatch watch;
        last = score_tasks(engine, tasks, arguments_.decide).report;
        if (run >= 0) times.push_back(watch.elapsed_ms());
      }
      print_times(arguments_, engine.status(), engine.device(), workload.name, times,
                  {{"computed_tokens", last.computed_tokens}, {"forward_calls", last.forward_calls}});
    }
  }

  void sessions(const std::vector<std::string>& names) {
    const auto runs_of = [&](const SessionWorkload& workload) {
      return runs(workload.step == SessionWorkload::Step::prefill ? 5 : 30);
    };
    int context = 0;
    for (const std::string& name : names) {
      const SessionWorkload workload = *SessionWorkload::parse(name);
      context = std::max(context, workload.context_for(runs_of(workload)));
      if (context > context_bound()) {
        fail("workload {} takes {} tokens with --runs {}, over the context of {}", name, context,
             runs_of(workload), context_bound());
      }
    }
    if (options_.max_context == 0) options_.max_context = std::min(context + 2, context_bound());
    const Host host(*architecture_, *weights(), options_);
    for (const std::string& name : names) {
      const SessionWorkload workload = *SessionWorkload::parse(name);
      const SessionTimes times = workload.measure(host, runs_of(workload));
      Engine& engine = host.shared()->engine;
      print_times(arguments_, engine.status(), engine.device(), name, times.ms,
                  times.streamed_ms.empty() ? Json::object()
                                            : Json{{"streamed_median_ms", median(times.streamed_ms)}});
    }
  }

 private:
  bool seeded() const { return arguments_.model.empty(); }
  int runs(int on_gpu) const { return arguments_.runs > 0 ? arguments_.runs : (gpu_ ? on_gpu : 5); }
  int context_bound() const {
    return options_.max_context > 0 ? options_.max_context : architecture_->max_positions();
  }

  std::filesystem::path folder(CheckpointFiles files) const {
    return find_checkpoint(arguments_.model, arguments_.checkpoint, files).path;
  }

  std::unique_ptr<Weights> weights() const {
    return seeded() ? seeded_weights(DType::bfloat16) : open_safetensors(folder(CheckpointFiles::all));
  }

  const BenchArguments& arguments_;
  EngineOptions options_;
  std::shared_ptr<const Architecture> architecture_;
  bool gpu_ = false;
};

int policy_runs(const BenchArguments& arguments, const Device& device) {
  return arguments.runs > 0 ? arguments.runs : (device.is_gpu() ? 100 : 5);
}

void bench_fast_token(const BenchArguments& arguments) {
  const FastTokenWorkload workload;
  const Host host(*workload.architecture(), *seeded_weights(DType::bfloat16), arguments.engine);
  const Device& device = host.shared()->engine.device();
  const std::vector<double> times = workload.measure(host, policy_runs(arguments, device));
  print_times(arguments, host.status(), device, FastTokenWorkload::kName, times, Json::object());
}

void bench_policy(const BenchArguments& arguments, const std::string& name) {
  if (name == FastTokenWorkload::kName) return bench_fast_token(arguments);
  const PolicyWorkload workload = *PolicyWorkload::parse(name);
  PolicyRunner runner({.family = workload.family, .weights = seeded_weights(DType::bfloat16)},
                      arguments.engine);
  const int runs = policy_runs(arguments, runner.device());
  print_times(arguments, runner.status(), runner.device(), name, workload.measure(runner, runs),
              Json::object());
}

void bench(const BenchArguments& arguments) {
  std::vector<DecideWorkload> decisions;
  std::vector<std::string> sessions;
  std::vector<std::string> policies;
  for (const std::string& name : arguments.workloads) {
    if (name == FastTokenWorkload::kName || PolicyWorkload::parse(name)) {
      if (!arguments.model.empty()) fail("--model: {} runs on seeded weights only", name);
      check_policy_engine(arguments.engine);
      policies.push_back(name);
    } else if (SessionWorkload::parse(name)) {
      sessions.push_back(name);
    } else {
      decisions.push_back(DecideWorkload::parse(name));
    }
  }
  check_device_flag(arguments.engine);
  if (arguments.model.empty() && !arguments.checkpoint.revision.empty()) fail("--revision: needs --model");
  if (!decisions.empty()) Bench(arguments, decide_workload_config()).decide(decisions);
  if (!sessions.empty()) Bench(arguments, session_workload_config()).sessions(sessions);
  for (const std::string& name : policies) bench_policy(arguments, name);
}

}  // namespace

Command bench_command() {
  const auto arguments = std::make_shared<BenchArguments>();
  FlagGroup model = checkpoint_flags(arguments->model, arguments->checkpoint);
  // A workload is token ids, so no template is read.
  std::erase_if(model.flags, [](const Flag& flag) { return flag.name == "--chat-template"; });
  model.title = "Model (without one: seeded weights in the shape of Qwen2.5-1.5B, Qwen3.6-27B or a policy)";
  return {
      .name = "bench",
      .summary = "Time workloads, from token ids to results",
      .example = "ratoon bench decide-one decide-triage decide-audit --json",
      .groups = {{"Workloads",
                  {list_flag(
                       "workloads", "WORKLOAD", arguments->workloads,
                       "decide-one, decide-triage, decide-audit or PREFIX+BRANCH+... in tokens; decode-27b, "
                       "decode-27b-long, cycle-27b, prefill-27b or append-27b, perhaps @TOKENS; "
                       "fast-token, pi05-libero, pi05-aloha, pi0-aloha, pi06-shape, groot-n17 or groot-n16"),
                   plain_flag("--json", arguments->json, "Print a JSON line for each"),
                   count_flag("--runs", arguments->runs, "Timed runs of each [5 to 100]")}},
                 model,
                 engine_flags(arguments->engine),
                 branch_flags(arguments->decide)},
      .run = [arguments] { bench(*arguments); },
  };
}

}  // namespace ratoon
