// Planning an engine's memory, loading it and warming it up.
#include <algorithm>

#include "core/error.h"
#include "device/slots.h"
#include "engine/engine.h"

namespace ratoon {
namespace {

constexpr int kMaxOutputs = 1024;
// A context that is left to the engine shrinks to fit, but not below this.
constexpr int kLeastContext = 256;

std::size_t graph_budget(const EngineOptions& options) {
  return static_cast<std::size_t>(options.graph_budget_mb) << 20;
}

std::shared_ptr<Device> open_checked(const EngineOptions& options) {
  check_options(options);
  return open_device(options.device, options.dtype, options.threads);
}

}  // namespace

void check_options(const EngineOptions& options) {
  check_device(options.device, options.threads);
  check_fused_kernels(options.fused_kernels);
  if (options.max_context < 0) {
    fail("max_context must be positive, or 0 for the model's limit, not {}", options.max_context);
  }
  if (options.max_graphs < 1) fail("max_graphs must be at least 1, not {}", options.max_graphs);
  if (options.graph_budget_mb < 1)
    fail("graph_budget_mb must be at least 1, not {}", options.graph_budget_mb);
}

Engine::Engine(const Architecture& architecture, const Weights& weights, const EngineOptions& options)
    : device_(open_checked(options)),
      ops_(*device_, options.fused_kernels),
      own_attention_(!options.attention) {
  plan_memory(architecture, weights, options);
  Loader loader(*device_, weights, Loader::Mode::load);
  build(architecture, loader);

  const int kv_rows = max_context_ + limits_.rows;
  pool_.emplace(kv_rows);
  const AttentionSpec spec = model_->attention_spec(kv_rows);
  attention_ = own_attention_ ? device_->make_attention(spec)
                              : options.attention(spec, {device_->name(), device_->dtype(), options.threads});
  if (!attention_) fail("EngineOptions::attention must return a backend, not null");
  if (options.cuda_graphs && device_->has_graphs()) {
    graphs_.emplace(*device_, options.max_graphs, graph_budget(options));
    device_->attempt("graphs", [&] {
      if (!attention_->replayable()) throw LaunchError("the attention backend is not replayable");
    });
  }
  if (options.warm_up) warm_up();
}

void Engine::build(const Architecture& architecture, Loader& loader) {
  model_ = architecture.load(loader, limits_);
  logits_.emplace(loader, model_->head());
  inputs_ = loader.scratch(1, 3 * limits_.rows + limits_.outputs, DType::float32);
}

void Engine::plan_memory(const Architecture& architecture, const Weights& weights,
                         const EngineOptions& options) {
  const int positions = architecture.max_positions();
  if (options.max_context > positions) {
    fail("max_context must be at most the model's {} positions, not {}", positions, options.max_context);
  }
  const int wanted = options.max_context > 0 ? options.max_context : positions;
  const int least = options.max_context > 0 ? wanted : std::min(wanted, kLeastContext);
  // The rest is for the allocator's rounding, and for kernels that load on first use.
  const std::size_t budget = device_->free_memory() / 20 * 19;
  const std::size_t graphs = options.cuda_graphs && device_->has_graphs() ? graph_budget(options) : 0;

  // When memory is short, smaller passes cost a little speed, where a smaller context would refuse requests.
  for (int rows = device_->max_pass_rows();; rows /= 2) {
    limits_ = {rows, std::min(rows, kMaxOutputs)};
    Loader rehearsal(*device_, weights, Loader::Mode::rehearse);
    build(architecture, rehearsal);
    const SlotBytes one_row = slot_bytes(model_->attention_spec(1), device_->dtype());
    const auto plan_for = [&](int context) {
      return MemoryPlan{rehearsal.weight_bytes(), one_row.kv * (context + rows),
                        rehearsal.scratch_bytes() + one_row.queries + device_->workspace_bytes() + graphs};
    };
    const std::size_t spare = budget - std::min(budget, plan_for(0).total());
    max_context_ = static_cast<int>(std::min<std::size_t>(wanted, spare / one_row.kv));
    memory_ = plan_for(std::max(max_context_, least));
    if (max_context_ == wanted || (max_context_ >= least && max_context_ >= 4 * rows)) return;
    if (rows > kLeastContext) continue;
    if (max_context_ >= least) return;
    fail<DeviceError>(
        "the model does not fit on {}: it needs {} MiB (weights {}, cache {} for {} tokens, scratch {}), and "
        "{} MiB "
        "can be used{}",
        device_->name(), memory_.total() >> 20, memory_.weights >> 20, memory_.cache >> 20, least,
        memory_.scratch >> 20, budget >> 20,
        max_context_ > 0 ? fmt::format("; --max-context {} would fit", max_context_) : "");
  }
}

void Engine::warm_up() {
  {
    const Token token = 0;
    Pass pass = new_pass();
    pass.add(std::make_shared<Sequence>(*pool_), {&token, 1}, true);
    pass.pick({0, token, device_->has_graphs()});
    run(pass);
  }
  // The CPU has no sizes to prepare.
  if (!device_->has_graphs()) return;
  bool room = graphs_.has_value();
  for (int rows = 0; rows < limits_.rows;) {
    rows = device_->padded_rows(rows + 1);
    const PassInputs padding = upload(new_pass(), rows);
    const auto advance = [&] { model_->advance(ops_, *attention_, padding); };
    device_->tune(rows, advance);
    room = room && graphs_->prepare(rows, advance);
  }
}

}  // namespace ratoon
