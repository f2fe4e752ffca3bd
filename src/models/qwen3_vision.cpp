// Qwen3-VL's vision transformer, which rotates by row and column, and gives DeepStack three of its layers.
#include <algorithm>
#include <array>
#include <cmath>

#include "models/vision_tower.h"

namespace ratoon {
namespace {

constexpr EncoderNames kQwenVisionNames{"attn.qkv",       nullptr,          nullptr, "attn.proj",
                                        "mlp.linear_fc1", "mlp.linear_fc2", "norm1", "norm2"};
constexpr std::array kDeepStackLayers = {5, 11, 17};

// The convolution reads two frames, and a still image is given as both.
std::vector<float> still_kernel(const Loader& load, const TowerShape& s, const std::string& name) {
  const std::size_t area = std::size_t{1} * s.patch * s.patch;
  const std::vector<float> stored = load.values(name, {s.encoder.width, 3, 2, s.patch, s.patch});
  std::vector<float> kernel(stored.size() / 2);
  for (std::size_t i = 0; i < stored.size(); ++i)
    kernel[(i / (6 * area) * area + i % area) * 3 + i / (2 * area) % 3] += stored[i];
  return kernel;
}

class Qwen3Vision final : public VisionTower {
 public:
  Qwen3Vision(Loader& load, const GrootConfig& c, const TowerShape& s, const std::string& name)
      : VisionTower(
            load, c, still_kernel(load, s, name + ".patch_embed.proj.weight"),
            load.values(name + ".patch_embed.proj.bias", {s.encoder.width}),
            load.values(name + ".pos_embed.weight", {1L * s.table_side * s.table_side, s.encoder.width})),
        layers_(EncoderLayer::all(load, s.encoder, kQwenVisionNames, name + ".blocks")),
        angles_(load.scratch(4 * c.max_image_rows(), s.encoder.width / s.encoder.heads, DType::float32)) {
    const int wide = 4 * s.encoder.width;
    const OwnedTensor room = load.scratch(c.max_image_rows(), wide);
    const auto merger = [&](const std::string& module, int norm_width) {
      return Merger{{load, module + ".norm", norm_width},
                    load.matrix({module + ".linear_fc1", wide}, wide, true),
                    load.matrix({module + ".linear_fc2", c.language.width}, wide, true),
                    room};
    };
    merger_ = merger(name + ".merger", s.encoder.width);
    for (std::size_t i = 0; i < kDeepStackLayers.size(); ++i) {
      deep_mergers_.push_back(merger(name + ".deepstack_merger_list." + std::to_string(i), wide));
      deep_.push_back(load.scratch(c.max_image_rows(), c.language.width));
    }
  }

  std::vector<Tensor> encode(Runtime& run, Tensor out) const override {
    EncoderPass rotated = pass();
    rotated.angles = angles_;

    std::vector<Tensor> deep;
    Tensor delta = embed(run);
    for (int i = 0; i < s_.encoder.layers; ++i) {
      delta = blocks_.advance(run, layers_[i], rotated, delta);
      if (std::ranges::count(kDeepStackLayers, i) == 0) continue;
      // These normalise the four patches as one.
      const Merger& merger = deep_mergers_[deep.size()];
      const Tensor merged = by_token(std::exchange(delta, {}));
      run.device.modulated_norm(by_token(blocks_.residual(rotated.rows)), merged, {}, merger.norm,
                                Norm::layer, 1e-6F, merged);
      deep.push_back(deep_[deep.size()].top(out.rows));
      merger.apply(run, merged, deep.back());
    }
    merger_.apply(run, by_token(blocks_.add_and_norm(run, rotated.rows, delta, merger_.norm)), out);
    return deep;
  }

 private:
  // Linear, with the corners aligned.
  std::vector<Tap> taps(int line, int lines) const override {
    const double place = 1.0 * line * (s_.table_side - 1) / (lines - 1);
    const int before = static_cast<int>(place);
    const auto share = static_cast<float>(place - before);
    return {{before, 1 - share}, {std::min(before + 1, s_.table_side - 1), share}};
  }

  // Half of a head's pairs turn with the row, and half with the column.
  void on_new_layout(Runtime& run, std::span<const Patch> patches) override {
    const int pairs = angles_.cols / 2, half = pairs / 2;
    std::vector<float> angles(patches.size() * angles_.cols);
    for (float* row = angles.data(); const Patch& patch : patches) {
      for (int i = 0; i < pairs; ++i) {
        const double angle = (i < half ? patch.y : patch.x) / std::pow(1e4, 1.0 * (i % half) / half);
        row[i] = static_cast<float>(std::cos(angle));
        row[pairs + i] = static_cast<float>(std::sin(angle));
      }
      row += angles_.cols;
    }
    run.device.send_floats(angles, angles_.top(static_cast<int>(patches.size())));
  }

  std::vector<EncoderLayer> layers_;
  Merger merger_;
  std::vector<Merger> deep_mergers_;
  std::vector<OwnedTensor> deep_;
  OwnedTensor angles_;
};

}  // namespace

std::unique_ptr<VisionTower> load_qwen3_vision(Loader& load, const GrootConfig& config) {
  return std::make_unique<Qwen3Vision>(load, config, config.vision, config.vision_name());
}

}  // namespace ratoon
