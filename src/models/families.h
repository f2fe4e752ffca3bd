#pragma once

#include "models/architecture.h"

// One for each file that defines an architecture.
namespace ratoon {

std::shared_ptr<const Architecture> read_gemma3(const Config& config);
std::shared_ptr<const Architecture> read_llama(const Config& config);
std::shared_ptr<const Architecture> read_qwen3_5(const Config& config);

// The architecture that builds `Built` from its `Settings`, which extend DecoderConfig.
template <class Settings, class Built>
class Family final : public Architecture {
 public:
  explicit Family(Settings settings) : settings_(std::move(settings)) {}

  int vocab_size() const override { return settings_.vocab; }
  int max_positions() const override { return settings_.positions; }
  DType half_type() const override { return settings_.half_type; }
  std::unique_ptr<Model> load(Loader& loader, const ModelPlan& plan) const override {
    return std::make_unique<Built>(settings_, loader, plan);
  }

 private:
  Settings settings_;
};

}  // namespace ratoon
