#include "models/vision_tower.h"

#include <algorithm>

#include "core/convert.h"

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
      patches_(load.scratch(4 * config.max_image_rows(), patch_embedding_.inputs)),
      positions_(load.scratch(patches_.rows, s_.encoder.width)),
      staged_(patches_.bytes()) {}

void VisionTower::lay_out(Runtime& run, const std::vector<ViewPlace>& views) {
  const std::size_t width = s_.encoder.width;
  std::vector<float> positions;
  order_.clear();
  spans_.clear();
  for (const ViewPlace& view : views) {
    const RowRun rows{static_cast<int>(order_.size()), 4 * view.tokens()};
    spans_.push_back({rows, {rows}});
    positions.resize(positions.size() + rows.count * width);
    for (int i = 0; i < rows.count; ++i) {
      const Patch patch{i / 4 / view.width * 2 + i / 2 % 2, i / 4 % view.width * 2 + i % 2};
      order_.push_back(patch);
      float* sum = &positions[(rows.first + i) * width];
      for (const Tap& y : taps(patch.y, 2 * view.height)) {
        for (const Tap& x : taps(patch.x, 2 * view.width)) {
          const float* learned = &position_table_[(y.line * s_.table_side + x.line) * width];
          for (std::size_t j = 0; j < width; ++j) sum[j] += y.weight * x.weight * learned[j];
        }
      }
    }
  }
  run.device.send_floats(positions, positions_.top(static_cast<int>(order_.size())));
  run.attention.plan(kSite, spans_, run.device.stream());
  on_new_layout(run, order_);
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

  const Tensor staged{staged_.data(), patches_.type, static_cast<int>(order_.size()), patches_.cols};
  const std::size_t run_length = std::size_t{3} * s_.patch;
  const float* pixels = input.pixels.data();
  for (int row = 0; const ViewPlace& view : input.places) {
    const std::size_t stride = 2 * run_length * view.width;
    for (const int end = row + 4 * view.tokens(); row < end; ++row) {
      const float* corner = pixels + stride * s_.patch * order_[row].y + run_length * order_[row].x;
      for (int y = 0; y < s_.patch; ++y)
        convert(corner + y * stride, DType::float32, staged.at(row, 3L * s_.patch * y), staged.type,
                run_length);
    }
    pixels += stride * s_.token_side() * view.height;
  }
  run.device.upload(staged.data, patches_.data, staged.bytes());
}

Tensor VisionTower::embed(Runtime& run) const {
  run.device.linear(patches_.top(rows_), patch_embedding_, blocks_.residual(rows_));
  return positions_.top(rows_);
}

void VisionTower::Merger::apply(Runtime& run, Tensor patches, Tensor out) const {
  const Tensor wide = room.top(out.rows);
  run.device.linear(patches, up, wide);
  run.device.activate(wide, Activation::exact_gelu);
  run.device.linear(wide, down, out);
}

}  // namespace ratoon
