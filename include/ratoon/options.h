#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ratoon/attention.h"
#include "ratoon/dtype.h"

namespace ratoon {

/// How keys and values are kept. The smaller formats lose some accuracy.
enum class KvCache {
  automatic,  ///< In the activations' type.
  fp8,        ///< As E4M3, a byte each.
  tq4,        ///< TurboQuant: each head is rotated, then kept as 4-bit codes and a norm.
};

/// What a model's matrices are quantised to as it loads. That loses some accuracy.
enum class WeightMode {
  automatic,  ///< Nothing: each stays as the checkpoint has it.
  fp8,        ///< E4M3, with a scale for each row.
  int8,       ///< With a scale for each row.
  nvfp4,      ///< E2M1, with an E4M3 scale for each 16 weights, and one more for each row.
};

/// How a model runs. These are fixed when it is loaded.
struct EngineOptions {
  std::string device = "auto";  ///< "auto", "cpu", "cuda" or "cuda:N".
  int threads = 0;              ///< On the CPU. 0 uses every core.
  std::optional<DType> dtype;   ///< Of activations. Default: chosen for the model and the device.
  int max_context = 0;          ///< In tokens. 0 takes the model's limit, or what fits in free memory.

  /// Which of "rmsnorm", "swiglu", "rope" and "residual_norm" run fused. Default: the fastest choice.
  std::optional<std::vector<std::string>> fused_kernels;

  bool cuda_graphs = true;
  int max_graphs = 128;
  int graph_budget_mb = 512;
  /// Load the kernels and capture the graphs now. Otherwise a request of a new size pays for its own.
  bool warm_up = true;

  /// Supplies the attention backend in place of Ratoon's own.
  std::function<std::unique_ptr<AttentionBackend>(const AttentionSpec&, const AttentionOptions&)> attention;

  KvCache kv_cache = KvCache::automatic;
  /// Memory for a hybrid model's recurrent states, which let it fork and cut back without reading again. Each
  /// session needs one, and there are never fewer than four.
  int snapshot_budget_mb = 1536;

  WeightMode weights = WeightMode::automatic;
  /// Never round activations to 8 bits, as products on 8-bit weights otherwise may.
  bool exact_activations = false;
  /// On a GPU, draft with the model's own output head, and not with a 4-bit copy.
  bool exact_draft_head = false;
  /// On a GPU, use only the kernels that serve every compute capability from 8.0.
  bool portable_kernels = false;
};

/// How a checkpoint is found.
struct CheckpointOptions {
  std::string revision;           ///< A branch, tag or commit of a hub model. Default: "main".
  bool local_files_only = false;  ///< Use the hub cache and never the network.
  std::string chat_template;      ///< A Jinja file that replaces the checkpoint's template.
  bool progress = true;           ///< Show downloads on standard error.
  std::string mtp;  ///< A safetensors file or a folder with the MTP head, if the checkpoint has lost its own.
};

}  // namespace ratoon
