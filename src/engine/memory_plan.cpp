#include "engine/memory_plan.h"

#include <algorithm>
#include <ranges>

#include "core/error.h"
#include "device/cpu/machine.h"

namespace ratoon {
namespace {

// A context that is left to the engine shrinks to fit, but not below this.
constexpr int kLeastContext = 256;

// A question with long answers needs four states at once, and decisions gain little from many more.
constexpr int kLeastStates = 4;
constexpr int kMostDecisionStates = 32;
constexpr int kMostSessionStates = 4096;
constexpr int kMostSharedStates = 256;
// A shared cache gives up states for a longer context, down to this many.
constexpr int kFewSharedStates = 16;
constexpr int kDefaultParkedStates = 32;
constexpr std::size_t kAmpleCache = std::size_t{4} << 30;
constexpr int kAmpleRows = 1 << 22;

std::size_t bytes_of(int mebibytes) { return static_cast<std::size_t>(mebibytes) << 20; }

std::size_t less(std::size_t whole, std::size_t part) { return whole - std::min(whole, part); }

int count_within(std::size_t bytes, std::size_t each, int least, int most) {
  return each == 0 ? 0 : static_cast<int>(std::clamp<std::size_t>(bytes / each, least, most));
}

// The largest number up to `most` that fits, or 0.
int largest(int most, const std::function<bool(int)>& fits) {
  const auto numbers = std::views::iota(1, most + 1);
  return static_cast<int>(std::ranges::partition_point(numbers, fits) - numbers.begin());
}

}  // namespace

std::string kv_format(KvCache cache) {
  return std::string(cache == KvCache::automatic ? "" : name_of(cache));
}

MemoryPlanner::MemoryPlanner(const Device& device, const EngineOptions& options, int positions)
    : device_(device),
      options_(options),
      wanted_(options.max_context > 0 ? options.max_context : positions),
      least_(options.max_context > 0 ? wanted_ : std::min(wanted_, kLeastContext)),
      // The rest is for the allocator's rounding, and for kernels that load on first use.
      budget_(device.free_memory() / 20 * 19) {
  if (wanted_ > positions)
    fail("max_context must be at most the model's {} positions, not {}", positions, wanted_);
}

int MemoryPlanner::longest_context(const Footprint& footprint, KvCache format, int states) const {
  return largest(wanted_, [&](int context) {
    return footprint.plan(format, context + footprint.pass_rows, states).total() <= budget_;
  });
}

CacheShape MemoryPlanner::own_cache(const Footprint& footprint, bool for_sessions) const {
  const int states = count_within(bytes_of(options_.snapshot_budget_mb), footprint.state_bytes(),
                                  kLeastStates, for_sessions ? kMostSessionStates : kMostDecisionStates);
  const int context = longest_context(footprint, options_.kv_cache, states);
  return {context, context + footprint.pass_rows, states};
}

CacheShape MemoryPlanner::shared_cache(const Footprint& footprint, const SharedCache& shared) const {
  const auto plan = [&](int rows, int states) { return footprint.plan(options_.kv_cache, rows, states); };
  const std::size_t state = footprint.state_bytes();
  const std::size_t whole_context = plan(wanted_, 0).cache;
  std::size_t allowed = bytes_of(shared.cache_mb);
  if (allowed == 0) {
    const MemoryPlan barest = plan(std::max(least_, footprint.pass_rows), kLeastStates);
    const std::size_t room = less(budget_, barest.weights + barest.scratch);
    // Other programs need the host's memory.
    allowed = std::min(device_.is_gpu() ? room : room / 2, std::max(kAmpleCache, whole_context / 2 * 3));
    allowed = std::max(allowed, barest.cache);
  }

  CacheShape cache;
  const int third = count_within(allowed / 3, state, kLeastStates, kMostSharedStates);
  const int fewest = std::min(third, options_.max_context > 0 ? kLeastStates : kFewSharedStates);
  cache.states = count_within(less(allowed, whole_context), state, fewest, third);
  cache.rows = largest(std::max(wanted_, kAmpleRows), [&](int rows) {
    const MemoryPlan memory = plan(rows, cache.states);
    return memory.cache <= allowed && (shared.cache_mb > 0 || memory.total() <= budget_);
  });
  cache.context = std::min(cache.rows, wanted_);
  if (shared.host_cache_mb >= 0) {
    cache.parked = count_within(bytes_of(shared.host_cache_mb), state, 0, kMostSessionStates);
  } else if (device_.is_gpu()) {
    cache.parked = count_within(cpu::available_memory() / 8, state, 0, kDefaultParkedStates);
  }
  return cache;
}

bool MemoryPlanner::fits(const Footprint& footprint, const CacheShape& cache) const {
  return cache.context >= least_ && cache.rows >= footprint.pass_rows &&
         footprint.plan(options_.kv_cache, cache.rows, cache.states).total() <= budget_;
}

bool MemoryPlanner::is_roomy(const Footprint& footprint, const CacheShape& cache) const {
  return fits(footprint, cache) && cache.context >= std::min(wanted_, 4 * footprint.pass_rows);
}

std::string MemoryPlanner::advice(const Footprint& footprint, const CacheShape& cache, bool shared) const {
  std::string text = cache.context > 0 ? fmt::format("; --max-context {} would fit", cache.context) : "";
  for (const KvCache format : {KvCache::fp8, KvCache::tq4}) {
    try {
      if (format > options_.kv_cache && longest_context(footprint, format, cache.states) >= least_)
        text += fmt::format("; --kv-cache {} would fit", kv_format(format));
    } catch (const InputError&) {
      continue;  // the format does not serve this head size
    }
  }
  if (!shared && longest_context(footprint, options_.kv_cache, kLeastStates) >= least_)
    text += "; a lower --snapshot-budget-mb would fit";
  return text.empty() ? "; no flag would make it fit, so use a smaller model or another device" : text;
}

void MemoryPlanner::check(const Footprint& footprint, const CacheShape& cache,
                          const std::optional<SharedCache>& shared) const {
  if (const std::size_t parked = cache.parked * footprint.state_bytes(); parked > cpu::available_memory()) {
    fail<DeviceError>("--host-cache-mb asks for {} MiB, and the host has {} MiB free", parked >> 20,
                      cpu::available_memory() >> 20);
  }
  if (fits(footprint, cache)) return;
  const int least_rows = shared ? std::max(least_, footprint.pass_rows) : least_ + footprint.pass_rows;
  const MemoryPlan barest = footprint.plan(options_.kv_cache, least_rows, cache.states);
  const std::string held = fmt::format(
      "{} tokens{}", least_, cache.states > 0 ? fmt::format(" and {} recurrent states", cache.states) : "");
  if (shared && shared->cache_mb > 0 && cache.rows < least_rows) {
    fail("--cache-mb must be at least {} to hold {}, not {}", ceil_div(barest.cache, bytes_of(1)), held,
         shared->cache_mb);
  }
  if (shared && shared->cache_mb > 0) {
    fail<DeviceError>("--cache-mb {} does not fit on {}: {} MiB can be used, of which the model takes {}",
                      shared->cache_mb, device_.name(), budget_ >> 20,
                      (barest.weights + barest.scratch) >> 20);
  }
  fail<DeviceError>(
      "the model does not fit on {}: it needs {} MiB (weights {}, cache {} for {}, scratch {}), and {} MiB "
      "can "
      "be used{}",
      device_.name(), barest.total() >> 20, barest.weights >> 20, barest.cache >> 20, held,
      barest.scratch >> 20, budget_ >> 20, advice(footprint, cache, shared.has_value()));
}

}  // namespace ratoon
