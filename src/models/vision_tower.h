#pragma once

#include <memory>

#include "models/encoder.h"
#include "models/groot_config.h"
#include "models/patches.h"
#include "models/policy_input.h"

namespace ratoon {

// A vision transformer on views of any size, in which each two by two patches become one token. Those four
// are rows side by side, so that merging them moves nothing.
class VisionTower {
 public:
  virtual ~VisionTower() = default;

  void add_site(AttentionSpec& spec) const { spec.add_site(kSite, blocks_.site(patches_.max_rows())); }
  // `tokens` counts the padding too.
  void prepare(Runtime& run, const PolicyInput& input, int tokens);
  // Fills `out` with a row for each token. Returns what is added to them after a language model's first
  // layers.
  virtual std::vector<Tensor> encode(Runtime& run, Tensor out) const = 0;

 protected:
  // Within its view.
  struct Patch {
    int y, x;
  };
  // A line of the table of positions, and its share in a line of patches.
  struct Tap {
    int line;
    float weight;
  };
  // The MLP from four patches to a token.
  struct Merger {
    void apply(Runtime& run, Tensor patches, Tensor out) const;

    LayerNorm norm;
    Matrix up, down;
    OwnedTensor room;
  };

  // `kernel` has a patch's pixels, in their own order, for each output.
  VisionTower(Loader& load, const GrootConfig& config, std::span<const float> kernel,
              std::span<const float> bias, std::vector<float> position_table);

  // How the table is resized to so many `lines`.
  virtual std::vector<Tap> taps(int line, int lines) const = 0;
  virtual void on_new_layout(Runtime& /*run*/, std::span<const Patch> /*patches*/) {}

  // Fills the residual with the patches. Returns their positions, as its delta.
  Tensor embed(Runtime& run) const;
  EncoderPass pass() const { return {kSite, rows_, spans_}; }
  static Tensor by_token(const Tensor& patches) {
    return {patches.data, patches.type, patches.rows / 4, 4 * patches.cols};
  }

  TowerShape s_;
  EncoderBlocks blocks_;

 private:
  static constexpr const char* kSite = "vision";

  void lay_out(Runtime& run, const std::vector<ViewPlace>& views);

  Matrix patch_embedding_;
  std::vector<float> position_table_;
  Patches patches_;
  OwnedTensor positions_;

  int rows_ = 0;
  std::vector<std::pair<int, int>> sizes_;  // of the views that were laid out
  std::vector<AttentionSpan> spans_;
};

// N1.7's and N1.6's.
std::unique_ptr<VisionTower> load_qwen3_vision(Loader& load, const GrootConfig& config);
std::unique_ptr<VisionTower> load_siglip2(Loader& load, const GrootConfig& config);

}  // namespace ratoon
