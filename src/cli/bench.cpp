#include "cli/bench.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/hub.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/seeded.h"
#include "cli/flags.h"
#include "cli/output.h"
#include "cli/workloads.h"
#include "core/error.h"
#include "core/json.h"
#include "decide/stopwatch.h"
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

struct Timing {
  std::vector<double> sorted_ms;
  ScoringReport report;

  double median() const {
    return (sorted_ms[(sorted_ms.size() - 1) / 2] + sorted_ms[sorted_ms.size() / 2]) / 2;
  }
  double p99() const { return sorted_ms[ceil_div<std::size_t>(99 * sorted_ms.size(), 100) - 1]; }
};

Timing measure(Engine& engine, const DecideWorkload& workload, int vocab_size,
               const BenchArguments& arguments) {
  const bool gpu = engine.device().name() != "cpu";
  const int warm_runs = gpu ? 3 : 1;
  const int runs = arguments.runs > 0 ? arguments.runs : (gpu ? 100 : 5);
  Timing timing;
  for (int run = -warm_runs; run < runs; ++run) {
    const std::vector<ScoringTask> tasks = workload.tasks(vocab_size, run + warm_runs);
    const Stopwatch watch;
    timing.report = score_tasks(engine, tasks, arguments.decide).report;
    if (run >= 0) timing.sorted_ms.push_back(watch.elapsed_ms());
  }
  std::ranges::sort(timing.sorted_ms);
  return timing;
}

void report(Engine& engine, const DecideWorkload& workload, const Timing& timing,
            const BenchArguments& arguments) {
  const EngineStatus status = engine.status();
  const std::size_t peak = engine.device().peak_memory();
  if (!arguments.json) {
    print(fmt::format("{:<14} median {:.3f} ms, p99 {:.3f} ms, peak {} MiB ({}, {})\n", workload.name,
                      timing.median(), timing.p99(), peak >> 20, status.hardware, name_of(status.dtype)));
    return;
  }
  const Json line = {
      {"workload", workload.name},
      {"device", status.device},
      {"weights", "auto"},
      {"median_ms", timing.median()},
      {"p99_ms", timing.p99()},
      {"peak_bytes", peak},
      {"planned_bytes", status.memory.total()},
      {"model", arguments.model.empty() ? "seeded" : arguments.model},
      {"hardware", status.hardware},
      {"dtype", name_of(status.dtype)},
      {"runs", timing.sorted_ms.size()},
      {"computed_tokens", timing.report.computed_tokens},
      {"forward_calls", timing.report.forward_calls},
      {"kernel_fallbacks", status.fallbacks},
  };
  print(line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
}

void check_lengths(const std::vector<DecideWorkload>& workloads, int context) {
  for (const DecideWorkload& workload : workloads) {
    if (workload.longest_prompt() <= context) continue;
    fail("workload {} has a prompt of {} tokens, over the context of {}", workload.name,
         workload.longest_prompt(), context);
  }
}

void bench(BenchArguments arguments) {
  std::vector<DecideWorkload> workloads(arguments.workloads.size());
  std::ranges::transform(arguments.workloads, workloads.begin(), DecideWorkload::parse);
  check_device_flag(arguments.engine);

  const bool seeded = arguments.model.empty();
  if (seeded && !arguments.checkpoint.revision.empty()) fail("--revision: needs --model");
  const auto folder = [&](CheckpointFiles files) {
    return find_checkpoint(arguments.model, arguments.checkpoint, files).path;
  };
  const auto architecture =
      read_architecture(seeded ? decide_workload_config()
                               : Config::read(folder(CheckpointFiles::without_weights) / "config.json"));
  check_context_flag(arguments.engine, architecture->max_positions());
  check_lengths(workloads, arguments.engine.max_context > 0 ? arguments.engine.max_context
                                                            : architecture->max_positions());
  // The published figures are for bfloat16.
  if (!arguments.engine.dtype && open_device(arguments.engine.device)->name() != "cpu") {
    arguments.engine.dtype = DType::bfloat16;
  }
  Engine engine(*architecture,
                *(seeded ? seeded_weights(DType::bfloat16) : open_safetensors(folder(CheckpointFiles::all))),
                arguments.engine);
  check_lengths(workloads, engine.max_context());
  for (const DecideWorkload& workload : workloads) {
    report(engine, workload, measure(engine, workload, architecture->vocab_size(), arguments), arguments);
  }
}

}  // namespace

Command bench_command() {
  const auto arguments = std::make_shared<BenchArguments>();
  FlagGroup model = checkpoint_flags(arguments->model, arguments->checkpoint);
  // A workload is token ids, so no template is read.
  std::erase_if(model.flags, [](const Flag& flag) { return flag.name == "--chat-template"; });
  model.title = "Model (without one: seeded weights in the shape of Qwen2.5-1.5B)";
  return {
      .name = "bench",
      .summary = "Time workloads, from token ids to probabilities",
      .example = "ratoon bench decide-one decide-triage decide-audit --json",
      .groups = {{"Workloads",
                  {list_flag("workloads", "WORKLOAD", arguments->workloads,
                             "decide-one, decide-triage, decide-audit, or PREFIX+BRANCH+... in tokens"),
                   plain_flag("--json", arguments->json, "Print a JSON line for each"),
                   count_flag("--runs", arguments->runs, "Timed runs of each [100 on a GPU, 5 on the CPU]")}},
                 model,
                 engine_flags(arguments->engine),
                 branch_flags(arguments->decide)},
      .run = [arguments] { bench(*arguments); },
  };
}

}  // namespace ratoon
