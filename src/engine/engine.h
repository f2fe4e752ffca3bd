#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/weights.h"
#include "engine/graph_cache.h"
#include "engine/logit_reader.h"
#include "engine/pass.h"
#include "engine/status.h"
#include "models/architecture.h"
#include "models/model.h"
#include "ratoon/options.h"

namespace ratoon {

// Throws InputError for options that are wrong whatever the model.
void check_options(const EngineOptions& options);

// A final state on the host: what the next token's logits, and the draft head, start from.
using FinalState = std::vector<std::byte>;

// A model on a device, with all the memory that it will ever use there. It serves one thread at a time.
class Engine {
 public:
  enum class Drafts { no, yes };

  // Throws DeviceError, with the figures, if the model does not fit.
  Engine(const Architecture& architecture, const Weights& weights, const EngineOptions& options,
         Drafts drafts = Drafts::no);

  EngineStatus status() const;
  int max_context() const { return limits_.context; }
  const PassLimits& limits() const { return limits_; }
  Device& device() { return *device_; }
  LogitReader& logits() { return *logits_; }

  // Has room for a sequence of max_context tokens and a whole pass beside it.
  RowPool& pool() { return *pool_; }
  // Null unless the model is recurrent.
  RowPool* states() { return states_ ? &*states_ : nullptr; }
  int state_count() const { return state_count_; }

  // Given the rows that are still to come, the pass takes an even share: a last one of a few rows would
  // leave most of a GPU idle for as long as its longest sequence takes.
  Pass new_pass(int rows_to_come = 0);

  // Computes the pass, and returns the values of its picks.
  std::vector<PickValue> run(const Pass& pass, double temperature = 1);

  // A sequence with its own copy of the keys and values of `source`, which has been computed.
  Sequence duplicate(const Sequence& source);

  // Computes a pass of one span, which has outputs, and keeps the draft head up with it. `previous` is the
  // final state before the span. Returns the outputs' final states, which last until the next pass or draft.
  Tensor step(const Pass& pass, const FinalState& previous);
  FinalState fetch(const Tensor& states, int row);

  // `tried` is a fork of `sequence` that the last step extended by a few rows, keeping no state. Moves
  // `sequence` over the first `count` of them. A recurrent state must be its own, or one must be free.
  void accept(Sequence& sequence, Sequence tried, int count);

  bool has_draft_head() const { return model_->draft_head() != nullptr; }
  // Extends `ahead` by `token` in the draft head alone, and returns the state that guesses the one after.
  // Without `previous` it goes on from the last call.
  Tensor draft(Sequence& ahead, Token token, const FinalState* previous);

 private:
  AttentionSpec attention_spec(const EngineOptions& options, int context) const;
  void plan_memory(const Architecture& architecture, const Weights& weights, const EngineOptions& options);
  void build(const Architecture& architecture, Loader& loader);
  Runtime runtime() { return {*device_, ops_, *attention_, recurrence_.get()}; }
  // Gives the device the pass, padded to `rows`.
  PassInputs upload(const Pass& pass, int rows);
  PassInputs advance(const Pass& pass);
  void launch(int key, const std::function<void()>& launches);
  void warm_up();

  std::shared_ptr<Device> device_;
  Ops ops_;
  Drafts drafts_;
  PassLimits limits_;
  MemoryPlan memory_;
  std::unique_ptr<Model> model_;
  std::optional<LogitReader> logits_;
  OwnedTensor inputs_;  // holds ints
  std::unique_ptr<AttentionBackend> attention_;
  bool own_attention_;
  std::unique_ptr<Recurrence> recurrence_;
  int state_count_ = 0;
  std::optional<RowPool> pool_, states_;
  std::optional<GraphCache> graphs_;
};

}  // namespace ratoon
