#pragma once

#include <functional>
#include <optional>

#include "device/device.h"
#include "engine/status.h"
#include "ratoon/options.h"

namespace ratoon {

// Passes shrink to save memory, but not below this.
constexpr int kLeastPassRows = 256;

// As in SchedulerOptions.
struct SharedCache {
  int cache_mb = 0;
  int host_cache_mb = -1;
  int chunk_tokens = 0;
};

// What a model would take, for one size of pass.
struct Footprint {
  std::function<MemoryPlan(KvCache format, int kv_rows, int states)> plan;
  int pass_rows = 0;
  double operations = 0;  // multiply-adds for a token, attention aside

  std::size_t state_bytes() const {
    return plan(KvCache::automatic, 1, 1).cache - plan(KvCache::automatic, 1, 0).cache;
  }
};

struct CacheShape {
  int context = 0;
  int rows = 0;
  int states = 0;
  int parked = 0;  // states in host memory
};

// The site's hint for a format.
std::string kv_format(KvCache cache);

// Divides a device's free memory between context and recurrent states.
class MemoryPlanner {
 public:
  // Throws InputError for a context over the model's `positions`.
  MemoryPlanner(const Device& device, const EngineOptions& options, int positions);

  // For one request at a time: the context, and a pass beside it.
  CacheShape own_cache(const Footprint& footprint, bool for_sessions) const;
  CacheShape shared_cache(const Footprint& footprint, const SharedCache& shared) const;

  // Whether it fits so well that smaller passes would gain little.
  bool is_roomy(const Footprint& footprint, const CacheShape& cache) const;
  // Unless it fits, throws with the figures and the flags that would help.
  void check(const Footprint& footprint, const CacheShape& cache,
             const std::optional<SharedCache>& shared) const;

 private:
  bool fits(const Footprint& footprint, const CacheShape& cache) const;
  int longest_context(const Footprint& footprint, KvCache format, int states) const;
  std::string advice(const Footprint& footprint, const CacheShape& cache, bool shared) const;

  const Device& device_;
  const EngineOptions& options_;
  int wanted_, least_;  // contexts
  std::size_t budget_;
};

}  // namespace ratoon
