#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/weight_format.h"
#include "ratoon/options.h"

namespace ratoon {

// What a mode quantises to; plain for none.
constexpr Encoding encoding_of(WeightMode mode) {
  switch (mode) {
    case WeightMode::fp8: return Encoding::fp8;
    case WeightMode::int8: return Encoding::int8;
    case WeightMode::nvfp4: return Encoding::nvfp4;
    default: return Encoding::plain;
  }
}

constexpr std::string_view name_of(KvCache format) {
  if (format == KvCache::automatic) return "auto";
  return format == KvCache::fp8 ? "fp8" : "tq4";
}

constexpr std::string_view name_of(WeightMode mode) {
  return mode == WeightMode::automatic ? "auto" : name_of(encoding_of(mode));
}

// The memory that an engine planned at load, in bytes. The request path adds none on the device.
struct MemoryPlan {
  std::size_t weights = 0;
  std::size_t cache = 0;
  std::size_t scratch = 0;

  std::size_t total() const { return weights + cache + scratch; }
};

struct GraphStats {
  int captures = 0;
  int replays = 0;
  int evictions = 0;
  int entries = 0;
  std::size_t bytes = 0;
};

// What an engine is and what it runs now, for metadata and start-up messages.
struct EngineStatus {
  std::string device;    // "cpu" or "cuda:N"
  std::string hardware;  // the GPU's name, or the instruction set and thread count
  DType dtype = DType::float32;
  std::set<std::string> quantised;  // the encodings of its matrices, other than plain
  std::string attention;            // the kernel in use
  int max_context = 0;
  MemoryPlan memory;
  std::vector<std::string> fused_kernels;  // asked for, less those that fell back
  bool cuda_graphs = false;                // asked for, possible here, and not fallen back
  GraphStats graphs;
  // Why a kernel is off for good, by name: a fused kernel's, "attention" or "graphs".
  std::map<std::string, std::string> fallbacks;
};

}  // namespace ratoon
