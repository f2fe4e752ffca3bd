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
#include "ratoon/options.h"

namespace ratoon {

// Throws InputError for options that are wrong whatever the model.
void check_options(const EngineOptions& options);

// A model on a device, with all the memory that it will ever use there. It serves one thread at a time.
class Engine {
 public:
  // Throws DeviceError, with the figures, if the model does not fit.
  Engine(const Architecture& architecture, const Weights& weights, const EngineOptions& options);

  EngineStatus status() const;
  int max_context() const { return max_context_; }
  Device& device() { return *device_; }

  // Has room for a sequence of max_context tokens and a whole pass beside it.
  RowPool& pool() { return *pool_; }
  // Given the rows that are still to come, the pass takes an even share: a last one of a few rows would
  // leave most of a GPU idle for as long as its longest sequence takes.
  Pass new_pass(int rows_to_come = 0) const;

  // Computes the pass, and returns the values of its picks.
  std::vector<PickValue> run(const Pass& pass, double temperature = 1);

  // A sequence with its own copy of the keys and values of `source`, which has been computed.
  std::shared_ptr<Sequence> duplicate(const Sequence& source);

 private:
  void plan_memory(const Architecture& architecture, const Weights& weights, const EngineOptions& options);
  void build(const Architecture& architecture, Loader& loader);
  void check_pass(const Pass& pass) const;
  // Gives the device the pass, padded to `rows`.
  PassInputs upload(const Pass& pass, int rows);
  void warm_up();

  std::shared_ptr<Device> device_;
  Ops ops_;
  int max_context_ = 0;
  PassLimits limits_;
  MemoryPlan memory_;
  std::unique_ptr<Model> model_;
  std::optional<LogitReader> logits_;
  OwnedTensor inputs_;  // holds ints
  std::unique_ptr<AttentionBackend> attention_;
  bool own_attention_;
  std::optional<RowPool> pool_;
  std::optional<GraphCache> graphs_;
};

}  // namespace ratoon
