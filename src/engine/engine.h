#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/weights.h"
#include "engine/engine_options.h"
#include "engine/graph_cache.h"
#include "engine/logit_reader.h"
#include "engine/memory_plan.h"
#include "engine/pass.h"
#include "engine/status.h"
#include "models/architecture.h"
#include "models/model.h"
#include "ratoon/options.h"

namespace ratoon {

// A model on a device, with all the memory that it will ever use there. It serves one thread at a time.
class Engine {
 public:
  enum class Drafts { no, yes };

  // Throws DeviceError, with the figures, if the model does not fit. With `shared`, its cache is sized for
  // many requests at once.
  Engine(const Architecture& architecture, const Weights& weights, const EngineOptions& options,
         Drafts drafts = Drafts::no, const std::optional<SharedCache>& shared = {});

  EngineStatus status() const;
  int max_context() const { return limits_.context; }
  const PassLimits& limits() const { return limits_; }
  Device& device() { return *device_; }
  LogitReader& logits() { return *logits_; }

  // Has room for a sequence of max_context tokens, and unless it is shared, for a whole pass beside it.
  RowPool& pool() { return *pool_; }
  // Null unless the model is recurrent.
  RowPool* states() { return states_ ? &*states_ : nullptr; }
  const CacheShape& cache_shape() const { return cache_; }
  void copy_state(int from, int to) { recurrence_->copy(from, to); }

  // How many prompt tokens from this position on keep a shared pass short.
  int chunk_tokens(int position) const;

  // Given the rows that are still to come, the pass takes an even share: a last one of a few rows would
  // leave most of a GPU idle for as long as its longest sequence takes.
  Pass new_pass(int rows_to_come = 0);

  // Computes the pass, and keeps the draft head up with it. The temperature is that of the picks.
  PassResults run(const Pass& pass, double temperature = 1);

  // A sequence with its own copy of the keys and values of `source`, which has been computed.
  Sequence duplicate(const Sequence& source);

  FinalState fetch(const Tensor& states, int row);

  // `tried` is a fork of `sequence` that the last pass extended from `first_row` on, keeping no state. Moves
  // `sequence` over `count` of those rows. That pass had at most Recurrence::kFewRows, and a recurrent state
  // must be the sequence's own, or one must be free.
  void accept(Sequence& sequence, Sequence tried, int first_row, int count);

  bool has_draft_head() const { return model_->draft_head() != nullptr; }
  // Has the draft head guess the token of a row of the coming pass, which has at most Recurrence::kFewRows.
  // It extends `ahead` by the token before: `first` and the state that precedes it, or else its last guess.
  struct DraftStart {
    Token token;
    const FinalState& previous;
  };
  // Returns the state that made the guess.
  Tensor draft(Sequence& ahead, const std::optional<DraftStart>& first, const Draw& draw, int row);
  // Waits for it.
  Token guessed(int row);

 private:
  void plan_memory(const Architecture& architecture, const Weights& weights, const EngineOptions& options,
                   const std::optional<SharedCache>& shared);
  Footprint rehearse(const Architecture& architecture, const Weights& weights, const EngineOptions& options);
  void build(const Architecture& architecture, Loader& loader, const EngineOptions& options);
  Runtime runtime() { return {*device_, ops_, *attention_, recurrence_.get()}; }
  // Gives the device the pass, padded to `rows`.
  PassInputs upload(const Pass& pass, int rows);

  void launch(int key, const std::function<void()>& launches);
  void warm_up();

  std::shared_ptr<Device> device_;
  Ops ops_;
  Drafts drafts_;
  PassLimits limits_;
  MemoryPlan memory_;
  std::set<std::string> quantised_;
  CacheShape cache_;
  int chunk_tokens_ = 0;
  double doubling_position_ = 0;  // where attention makes a token cost twice as much
  int last_rows_ = 0;
  std::unique_ptr<Model> model_;
  std::optional<LogitReader> logits_;
  OwnedTensor inputs_;  // holds ints
  std::unique_ptr<AttentionBackend> attention_;
  bool own_attention_;
  std::unique_ptr<Recurrence> recurrence_;

  std::optional<RowPool> pool_, states_;
  std::optional<GraphCache> graphs_;
};

}  // namespace ratoon
