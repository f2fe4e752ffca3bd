// Planning an engine's memory, loading it and warming it up.
#include <algorithm>
#include <climits>

#include "core/error.h"
#include "device/slots.h"
#include "engine/engine.h"

namespace ratoon {
namespace {

constexpr int kMaxOutputs = 1024;
// About as long as a stream can pause unnoticed, and long enough to keep a GPU busy.
constexpr double kChunkSeconds = 0.14;

std::size_t graph_budget(const EngineOptions& options) {
  return static_cast<std::size_t>(options.graph_budget_mb) << 20;
}

}  // namespace

Engine::Engine(const Architecture& architecture, const Weights& weights, const EngineOptions& options,
               Drafts drafts, const std::optional<SharedCache>& shared)
    : device_(open_checked(options, architecture.half_type())),
      ops_(*device_, options.fused_kernels),
      drafts_(drafts),
      own_attention_(!options.attention) {
  plan_memory(architecture, weights, options, shared);
  Loader loader(*device_, weights, quantising_of(options), Loader::Mode::load);
  build(architecture, loader, options);
  quantised_ = loader.quantised();

  pool_.emplace(cache_.rows);
  const AttentionSpec spec = model_->attention_spec(cache_.rows, kv_format(options.kv_cache));
  limits_.context = cache_.context;
  limits_.vocab = architecture.vocab_size();
  limits_.key_runs = INT_MAX;
  for (const std::string& site : spec.sites())
    limits_.key_runs = std::min(limits_.key_runs, spec.site(site).max_key_runs());
  if (std::optional<RecurrenceSpec> recurrence = model_->recurrence_spec()) {
    recurrence->states = cache_.states;
    recurrence->parked = cache_.parked;
    recurrence_ = device_->make_recurrence(*recurrence);
    states_.emplace(cache_.states, 1);
  }
  attention_ = attention_for(*device_, spec, options);
  if (options.cuda_graphs && device_->has_graphs()) {
    graphs_.emplace(*device_, options.max_graphs, graph_budget(options));
    require_replayable(*device_, *attention_);
  }
  if (options.warm_up) warm_up();
}

void Engine::build(const Architecture& architecture, Loader& loader, const EngineOptions& options) {
  // Only a GPU's few-row product gains from four bits.
  const bool cheap_drafts =
      !options.exact_draft_head && device_->is_gpu() && device_->dtype() != DType::float32;
  model_ = architecture.load(loader, {limits_.rows, limits_.outputs, drafts_ == Drafts::yes, cheap_drafts});
  logits_.emplace(*device_, loader, model_->head());
  inputs_ = loader.scratch(1, 3 * limits_.rows + limits_.outputs, DType::float32);
}

Footprint Engine::rehearse(const Architecture& architecture, const Weights& weights,
                           const EngineOptions& options) {
  Loader rehearsal(*device_, weights, quantising_of(options), Loader::Mode::rehearse);
  build(architecture, rehearsal, options);
  const std::size_t graphs = options.cuda_graphs && device_->has_graphs() ? graph_budget(options) : 0;
  const MemoryPlan fixed{rehearsal.weight_bytes(), 0,
                         rehearsal.scratch_bytes() + device_->workspace_bytes() + graphs};
  const auto plan = [this, fixed](KvCache format, int rows, int states) {
    const SlotBytes slots =
        slot_bytes(model_->attention_spec(rows, kv_format(format)), device_->dtype(), device_->is_gpu());
    RecurrenceBytes recurrent;
    if (std::optional<RecurrenceSpec> spec = model_->recurrence_spec()) {
      spec->states = states;
      recurrent = device_->recurrence_bytes(*spec);
    }
    return MemoryPlan{fixed.weights, slots.kv + states * recurrent.per_state,
                      fixed.scratch + slots.queries + recurrent.scratch};
  };
  return {plan, limits_.rows, static_cast<double>(rehearsal.matrix_elements())};
}

void Engine::plan_memory(const Architecture& architecture, const Weights& weights,
                         const EngineOptions& options, const std::optional<SharedCache>& shared) {
  const MemoryPlanner planner(*device_, options, architecture.max_positions());
  const int whole = architecture.whole_rows();
  // When memory is short, smaller passes cost a little speed, where a smaller context would refuse requests.
  for (int rows = whole > 0 ? device_->padded_rows(whole) : device_->max_pass_rows();; rows /= 2) {
    limits_ = {rows, std::min(rows, kMaxOutputs)};
    const Footprint footprint = rehearse(architecture, weights, options);
    const bool smallest = whole > 0 || rows <= kLeastPassRows;
    if (shared) {
      const double timed =
          std::clamp<double>(kChunkSeconds * device_->speed() / footprint.operations, 128, rows);
      chunk_tokens_ = shared->chunk_tokens > 0 ? shared->chunk_tokens : static_cast<int>(timed);
      // Half as many rows would still hold a chunk, with the streams beside it.
      if (!smallest && chunk_tokens_ <= rows / 2 - 64) continue;
    }
    cache_ = shared ? planner.shared_cache(footprint, *shared)
                    : planner.own_cache(footprint, /*for_sessions=*/drafts_ == Drafts::yes);
    if (!smallest && !planner.is_roomy(footprint, cache_)) continue;
    planner.check(footprint, cache_, shared);
    memory_ = footprint.plan(options.kv_cache, cache_.rows, cache_.states);

    // Attention reaches about a third of a product's speed.
    const AttentionSpec spec = model_->attention_spec(cache_.rows, "");
    const SiteSpec& site = spec.site(spec.sites().front());
    doubling_position_ =
        footprint.operations / (3.0 * 2 * site.num_layers * site.num_q_heads * site.head_dim);
    return;
  }
}

void Engine::warm_up() {
  {
    const Token token = 0;
    Sequence sequence(*pool_);
    Pass pass = new_pass();
    pass.add(sequence, {&token, 1}, {.outputs = 1});
    pass.pick({0, token, device_->is_gpu()});
    if (drafts_ == Drafts::yes) pass.draw({});
    const FinalState state = fetch(run(pass).states, 0);
    if (has_draft_head() && limits_.context > 1) draft(sequence, DraftStart{token, state}, {}, 1);
  }
  // The CPU has no sizes to prepare.
  if (!device_->is_gpu()) return;
  Runtime run = runtime();
  if (recurrence_) recurrence_->plan({});
  bool room = graphs_.has_value();
  for (int rows = 0; rows < limits_.rows;) {
    rows = device_->padded_rows(rows + 1);
    const PassInputs padding = upload(new_pass(), rows);
    const auto advance = [&] { model_->advance(run, padding); };
    device_->tune(rows, advance);
    room = room && graphs_->prepare(rows, advance);
    if (rows > 1 && rows <= Recurrence::kFewRows && recurrence_ && drafts_ == Drafts::yes)
      room = room && graphs_->prepare(-rows, [&] { model_->replay(run, rows); });
  }
  // A stream of tokens must not stall for a capture.
  if (graphs_ && drafts_ == Drafts::yes) graphs_->freeze();
}

}  // namespace ratoon
