// A Pi checkpoint's tensors, under the names that PiConfig describes.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "checkpoint/tensor_index.h"
#include "models/pi_config.h"

namespace ratoon {

constexpr const char* pi_name(bool adaptive, bool fast) {
  return fast ? "Pi0-FAST" : adaptive ? "Pi0.5" : "Pi0";
}

struct PiTensors {
  std::string folder;
  std::map<std::string, FileTensor> by_name;
  bool adaptive = false;
  bool fast = false;    // Pi0-FAST, which has no expert
  bool gemma3 = false;  // a Pi0.6-shaped folder, which has our names

  // Refuses any tensor that would be lost: it may be all that a fine-tune has learned.
  static PiTensors read(const std::filesystem::path& folder, bool gemma3 = false);

  const char* model() const { return pi_name(adaptive, fast); }
  // Our name for a tensor that its file calls `stored`. Nothing for one that no action depends on.
  std::optional<std::string> name_of(std::string_view stored) const;
  const FileTensor& at(const std::string& name) const;
  // Gives Pi0-FAST a head under its own name, so that an adapter can change it or the embedding alone.
  void untie_head();

  // Fills in the sizes. Neither trainer's config.json has them. A Pi0.6-shaped folder's does, and stands.
  void measure(PiConfig& config) const;
};

}  // namespace ratoon
