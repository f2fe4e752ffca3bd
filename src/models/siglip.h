#pragma once

#include "models/encoder.h"
#include "models/patches.h"
#include "models/pi_config.h"

namespace ratoon {

// SigLIP's vision transformer, on a batch of views.
class Siglip {
 public:
  Siglip(Loader& load, const SiglipShape& shape, const std::string& name, int max_views);

  void add_site(AttentionSpec& spec) const;
  // `pixels` has some views, each of side x side x 3.
  void prepare(Runtime& run, std::span<const float> pixels, int views);
  // A row for each patch of those views, or for each square that is pooled.
  Tensor encode(Runtime& run) const;

 private:
  Tensor pooled(Runtime& run, Tensor patches) const;

  SiglipShape s_;
  Matrix patch_embedding_;
  LayerNorm final_norm_;
  std::vector<EncoderLayer> layers_;
  EncoderBlocks blocks_;
  Patches patches_;
  OwnedTensor positions_, share_;
  std::vector<AttentionSpan> spans_;
};

}  // namespace ratoon
