#include "engine/engine_options.h"

#include "core/error.h"
#include "engine/memory_plan.h"

namespace ratoon {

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

Quantising quantising_of(const EngineOptions& options) {
  return {encoding_of(options.weights), options.exact_activations};
}

std::shared_ptr<Device> open_checked(const EngineOptions& options, DType half_type) {
  check_options(options);
  std::shared_ptr<Device> device = open_device(options.device, options.dtype, options.threads, half_type);
  if (options.portable_kernels) device->keep_to_portable_kernels();
  return device;
}

std::unique_ptr<AttentionBackend> attention_for(Device& device, const AttentionSpec& spec,
                                                const EngineOptions& options) {
  if (!options.attention) return device.make_attention(spec);
  auto attention = options.attention(spec, {device.name(), device.dtype(), options.threads});
  if (!attention) fail("EngineOptions::attention must return a backend, not null");
  return attention;
}

void require_replayable(Device& device, const AttentionBackend& attention) {
  device.attempt("graphs", [&] {
    if (!attention.replayable()) throw LaunchError("the attention backend is not replayable");
  });
}

}  // namespace ratoon
