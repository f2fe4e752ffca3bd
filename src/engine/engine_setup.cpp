// Planning an engine's memory, loading it and warming it up.
#include <algorithm>
#include <climits>
#include <ranges>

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

// A question with long answers needs four states at once, and decisions gain little from many more.
constexpr std::size_t kLeastStates = 4;
constexpr std::size_t kMostDecisionStates = 32;
constexpr std::size_t kMostStates = 4096;

std::string kv_format(KvCache cache) {
  if (cache == KvCache::automatic) return "";
  return cache == KvCache::fp8 ? "fp8" : "tq4";
}

// A format may not serve the model's head size.
bool fits_in_format(const std::function<bool()>& fits) {
  try {
    return fits();
  } catch (const InputError&) {
    return false;
  }
}

std::shared_ptr<Device> open_checked(const EngineOptions& options, DType half_type) {
  check_options(options);
  return open_device(options.device, options.dtype, options.threads, half_type);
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
  if (options.snapshot_budget_mb < 1)
    fail("snapshot_budget_mb must be at least 1, not {}", options.snapshot_budget_mb);
  if (options.attention && options.kv_cache != KvCache::automatic) {
    fail("kv_cache must be automatic with an attention backend of your own, not {}",
         kv_format(options.kv_cache));
  }
}

Engine::Engine(const Architecture& architecture, const Weights& weights, const EngineOptions& options,
               Drafts drafts)
    : device_(open_checked(options, architecture.half_type())),
      ops_(*device_, options.fused_kernels),
      drafts_(drafts),
      own_attention_(!options.attention) {
  plan_memory(architecture, weights, options);
  Loader loader(*device_, weights, Loader::Mode::load);
  build(architecture, loader);

  pool_.emplace(limits_.context + limits_.rows);
  const AttentionSpec spec = attention_spec(options, limits_.context);
  limits_.vocab = architecture.vocab_size();
  limits_.key_runs = INT_MAX;
  for (const std::string& site : spec.sites())
    limits_.key_runs = std::min(limits_.key_runs, spec.site(site).max_key_runs());
  if (std::optional<RecurrenceSpec> recurrence = model_->recurrence_spec()) {
    recurrence->states = state_count_;
    recurrence_ = device_->make_recurrence(*recurrence);
    states_.emplace(state_count_, 1);
  }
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

AttentionSpec Engine::attention_spec(const EngineOptions& options, int context) const {
  return model_->attention_spec(context + limits_.rows, kv_format(options.kv_cache));
}

void Engine::build(const Architecture& architecture, Loader& loader) {
  model_ = architecture.load(loader, {limits_.rows, limits_.outputs, drafts_ == Drafts::yes});
  logits_.emplace(*device_, loader, model_->head());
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
    RecurrenceBytes recurrent;
    if (std::optional<RecurrenceSpec> spec = model_->recurrence_spec()) {
      spec->states = 1;
      const std::size_t allowed = (static_cast<std::size_t>(options.snapshot_budget_mb) << 20) /
                                  device_->recurrence_bytes(*spec).per_state;
      spec->states = state_count_ = static_cast<int>(
          std::clamp(allowed, kLeastStates, drafts_ == Drafts::yes ? kMostStates : kMostDecisionStates));
      recurrent = device_->recurrence_bytes(*spec);
    }
    const auto plan_for = [&](const EngineOptions& chosen, int context) {
      const SlotBytes slots =
          slot_bytes(attention_spec(chosen, context), device_->dtype(), device_->has_graphs());
      return MemoryPlan{rehearsal.weight_bytes(), slots.kv + state_count_ * recurrent.per_state,
                        rehearsal.scratch_bytes() + slots.queries + recurrent.scratch +
                            device_->workspace_bytes() + graphs};
    };
    const auto longest_context = [&](const EngineOptions& chosen) {
      const auto contexts = std::views::iota(1, wanted + 1);
      const auto fits = [&](int context) { return plan_for(chosen, context).total() <= budget; };
      return static_cast<int>(std::ranges::partition_point(contexts, fits) - contexts.begin());
    };
    const int context = limits_.context = longest_context(options);
    memory_ = plan_for(options, std::max(context, least));
    if (context == wanted || (context >= least && context >= 4 * rows)) return;
    if (rows > kLeastContext) continue;
    if (context >= least) return;

    std::string advice = context > 0 ? fmt::format("; --max-context {} would fit", context) : "";
    for (EngineOptions smaller = options; const KvCache cache : {KvCache::fp8, KvCache::tq4}) {
      smaller.kv_cache = cache;
      if (cache > options.kv_cache && fits_in_format([&] { return longest_context(smaller) >= least; })) {
        advice += fmt::format("; --kv-cache {} would fit", kv_format(cache));
      }
    }
    if (const std::size_t spare =
            (std::max<std::size_t>(state_count_, kLeastStates) - kLeastStates) * recurrent.per_state;
        memory_.total() - spare <= budget) {
      advice += "; a lower --snapshot-budget-mb would fit";
    }
    if (advice.empty()) advice = "; no flag would make it fit, so use a smaller model or another device";
    fail<DeviceError>(
        "the model does not fit on {}: it needs {} MiB (weights {}, cache {} for {} tokens{}, scratch {}), "
        "and {} MiB can be used{}",
        device_->name(), memory_.total() >> 20, memory_.weights >> 20, memory_.cache >> 20, least,
        state_count_ > 0 ? fmt::format(" and {} recurrent states", state_count_) : "", memory_.scratch >> 20,
        budget >> 20, advice);
  }
}

void Engine::warm_up() {
  {
    const Token token = 0;
    Sequence sequence(*pool_);
    Pass pass = new_pass();
    pass.add(sequence, {&token, 1}, {.outputs = 1});
    if (drafts_ == Drafts::yes) {
      logits_->draw(step(pass, {}), {}, 0, {});
    } else {
      pass.pick({0, token, device_->has_graphs()});
      run(pass);
    }
    if (has_draft_head() && limits_.context > 1) draft(sequence, token, nullptr);
  }
  // The CPU has no sizes to prepare.
  if (!device_->has_graphs()) return;
  Runtime run = runtime();
  if (recurrence_) recurrence_->plan({});
  bool room = graphs_.has_value();
  if (const int few = device_->padded_rows(1); room && recurrence_ && drafts_ == Drafts::yes) {
    room = graphs_->prepare(-few, [&] { model_->replay(run, few); });
  }
  for (int rows = 0; rows < limits_.rows;) {
    rows = device_->padded_rows(rows + 1);
    const PassInputs padding = upload(new_pass(), rows);
    const auto advance = [&] { model_->advance(run, padding); };
    device_->tune(rows, advance);
    room = room && graphs_->prepare(rows, advance);
  }
  // A stream of tokens must not stall for a capture.
  if (graphs_ && drafts_ == Drafts::yes) graphs_->freeze();
}

}  // namespace ratoon
