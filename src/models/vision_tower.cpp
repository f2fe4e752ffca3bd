#include "models/vision_tower.h"

#include <algorithm>

namespace ratoon {
namespace {

Matrix padded_kernel(Loader& load, std::span<const float> kernel, std::span<const float> bias) {
  const std::size_t inputs = kernel.size() / bias.size();
  const std::size_t padded = GrootConfig::padded(static_cast<int>(inputs));
  std::vector<float> weights(bias.size() * padded);
  for (std::size_t row = 0; row < bias.size(); ++row)
    std::copy_n(&kernel[row * inputs], inputs, &weights[row * padded]);
  return load.matrix_of(std::move(weights), bias);
}

}  // namespace

VisionTower::VisionTower(Loader& load, const GrootConfig& config, std::span<const float> kernel,
                         std::span<const float> bias, std::vector<float> position_table)
    : s_(config.vision),
      blocks_(load, s_.encoder, 4 * config.max_image_rows()),
      patch_embedding_(padded_kernel(load, kernel, bias)),
      position_table_(std::move(position_table)),
      patches_(load, s_.patch, 4 * config.max_image_rows(), patch_embedding_.inputs,
               config.max_image_rows() * s_.token_side() * s_.token_side()),
      positions_(load.scratch(patches_.max_rows(), s_.encoder.width)) {}

void VisionTower::lay_out(Runtime& run, const std::vector<ViewPlace>& views) {
  const std::size_t width = s_.encoder.width;
  std::vector<float> positions;
  std::vector<Patch> order;
  spans_.clear();
  for (const ViewPlace& view : views) {
    const RowRun rows{static_cast<int>(order.size()), 4 * view.tokens()};
    const int first_value = 3 * s_.patch * s_.patch * rows.first;
    const int stride = 3 * s_.token_side() * view.width;
    spans_.push_back({rows, {rows}});
    positions.resize(positions.size() + rows.count * width);
    for (int i = 0; i < rows.count; ++i) {
      const Patch patch{i / 4 / view.width * 2 + i / 2 % 2, i / 4 % view.width * 2 + i % 2};
      order.push_back(patch);
      patches_.place(rows.first + i, {first_value + s_.patch * (stride * patch.y + 3 * patch.x), stride});
      float* sum = &positions[(rows.first + i) * width];
      for (const Tap& y : taps(patch.y, 2 * view.height)) {
        for (const Tap& x : taps(patch.x, 2 * view.width)) {
          const float* learned = &position_table_[(y.line * s_.table_side + x.line) * width];
          for (std::size_t j = 0; j < width; ++j) sum[j] += y.weight * x.weight * learned[j];
        }
      }
    }
  }
  run.device.send_floats(positions, positions_.top(static_cast<int>(order.size())));
  run.attention.plan(kSite, spans_, run.device.stream());
  on_new_layout(run, order);
}

void VisionTower::prepare(Runtime& run, const PolicyInput& input, int tokens) {
  rows_ = 4 * tokens;
  // A robot's cameras keep their sizes, so this is done once.
  std::vector<std::pair<int, int>> sizes;
  sizes.reserve(input.places.size());
  for (const ViewPlace& view : input.places) sizes.emplace_back(view.height, view.width);
  if (sizes != sizes_) {
    sizes_.clear();
    lay_out(run, input.places);
    sizes_ = std::move(sizes);
  }
  patches_.send(run.device, input.pixels);
}

Tensor VisionTower::embed(Runtime& run) const {
  run.device.linear(patches_.cut(run.device, rows_), patch_embedding_, blocks_.residual(rows_));
  return positions_.top(rows_);
}

void VisionTower::Merger::apply(Runtime& run, Tensor patches, Tensor out) const {
  const Tensor wide = room.top(out.rows);
  run.device.linear(patches, up, wide);
  run.device.activate(wide, Activation::exact_gelu);
  run.device.linear(wide, down, out);
}

}  // namespace ratoon
