// SigLIP 2 at a view's own size, and Eagle's pixel unshuffle and projector after it.
#include <algorithm>
#include <cmath>

#include "models/vision_tower.h"

namespace ratoon {
namespace {

// Unshuffling puts each channel's four patches side by side, and here each patch's channels are.
std::vector<float> by_patch(const std::vector<float>& rows, std::size_t channels) {
  std::vector<float> reordered(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i)
    reordered[i - i % (4 * channels) + i % 4 * channels + i / 4 % channels] = rows[i];
  return reordered;
}

class Siglip2 final : public VisionTower {
 public:
  Siglip2(Loader& load, const GrootConfig& c, const TowerShape& s, const std::string& name)
      : VisionTower(load, c,
                    load.values(name + ".embeddings.patch_embedding.weight",
                                {s.encoder.width, 3L * s.patch * s.patch}),
                    load.values(name + ".embeddings.patch_embedding.bias", {s.encoder.width}),
                    load.values(name + ".embeddings.position_embedding.weight",
                                {1L * s.table_side * s.table_side, s.encoder.width})),
        layers_(EncoderLayer::all(load, s.encoder, kSiglipNames, name + ".encoder.layers")),
        final_norm_(load, name + ".post_layernorm", s.encoder.width) {
    const std::string mlp = "backbone.model.mlp1.";
    const int wide = 4 * s.encoder.width, width = c.language.width;
    const auto reordered = [&](const char* tensor, const std::vector<std::int64_t>& shape) {
      return by_patch(load.values(mlp + tensor, shape), s.encoder.width);
    };
    projector_.norm.weight = load.constant(reordered("0.weight", {wide}));
    projector_.norm.bias = load.constant(reordered("0.bias", {wide}));
    projector_.up =
        load.matrix_of(reordered("1.weight", {width, wide}), load.values(mlp + "1.bias", {width}));
    projector_.down = load.matrix({mlp + "3", width}, width, true);
    projector_.room = load.scratch(c.max_image_rows(), width);
  }

  std::vector<Tensor> encode(Runtime& run, Tensor out) const override {
    const int rows = pass().rows;
    Tensor delta = embed(run);
    for (const EncoderLayer& layer : layers_) delta = blocks_.advance(run, layer, pass(), delta);
    const Tensor features = by_token(blocks_.add_and_norm(run, rows, delta, final_norm_));
    const Tensor normalised = by_token(blocks_.residual(rows));
    run.device.modulated_norm(features, {}, {}, projector_.norm, Norm::layer, 1e-5F, normalised);
    projector_.apply(run, normalised, out);
    return {};
  }

 private:
  // A triangle, which widens as the table shrinks.
  std::vector<Tap> taps(int line, int lines) const override {
    const double scale = 1.0 * s_.table_side / lines;
    std::vector<Tap> taps;
    float sum = 0;
    for (int i = 0; i < s_.table_side; ++i) {
      const double height = 1 - std::abs(i + 0.5 - (line + 0.5) * scale) / std::max(scale, 1.0);
      if (height > 0) sum += taps.emplace_back(Tap{i, static_cast<float>(height)}).weight;
    }
    for (Tap& tap : taps) tap.weight /= sum;
    return taps;
  }

  std::vector<EncoderLayer> layers_;
  LayerNorm final_norm_;
  Merger projector_;
};

}  // namespace

std::unique_ptr<VisionTower> load_siglip2(Loader& load, const GrootConfig& config) {
  return std::make_unique<Siglip2>(load, config, config.vision, config.vision_name());
}

}  // namespace ratoon
