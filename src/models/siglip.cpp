#include "models/siglip.h"

#include <algorithm>

namespace ratoon {
namespace {

constexpr const char* kVision = "vision";

// The convolution as a matrix, on a patch's pixels in their own order. Zeros pad it to a width that kernels
// take.
Matrix patch_matrix(Loader& load, const SiglipShape& s, const std::string& name) {
  const std::size_t area = std::size_t{1} * s.patch * s.patch;
  const std::size_t inputs = round_up<std::size_t>(3 * area, 16);
  const std::vector<float> stored = load.values(name + ".weight", {s.width, 3, s.patch, s.patch});
  std::vector<float> weights(s.width * inputs);
  for (std::size_t i = 0; i < stored.size(); ++i)
    weights[i / (3 * area) * inputs + i % area * 3 + i / area % 3] = stored[i];
  return load.matrix_of(std::move(weights), load.values(name + ".bias", {s.width}));
}

EncoderShape encoder_of(const SiglipShape& s) { return {s.layers, s.width, s.mlp_width, s.heads}; }

// Attention does not care about the order of its rows, so the patches of a square lie together for pooling.
int row_of_patch(const SiglipShape& s, int y, int x) {
  const int square = y / s.pool * (s.side / s.patch / s.pool) + x / s.pool;
  return (square * s.pool + y % s.pool) * s.pool + x % s.pool;
}

}  // namespace

Siglip::Siglip(Loader& load, const SiglipShape& shape, const std::string& name, int max_views)
    : s_(shape),
      patch_embedding_(patch_matrix(load, s_, name + ".embeddings.patch_embedding")),
      final_norm_(load, name + ".post_layernorm", s_.width),
      layers_(EncoderLayer::all(load, encoder_of(s_), kSiglipNames, name + ".encoder.layers")),
      blocks_(load, encoder_of(s_), max_views * s_.patches()),
      patches_(load, s_.patch, max_views * s_.patches(), patch_embedding_.inputs,
               max_views * s_.side * s_.side) {
  const auto one = load.values(name + ".embeddings.position_embedding.weight", {s_.patches(), s_.width});
  const int across = s_.side / s_.patch;
  std::vector<float> all(one.size() * max_views);
  for (int i = 0; i < patches_.max_rows(); ++i) {
    const int row = row_of_patch(s_, i / across, i % across);
    patches_.place(row, {3 * s_.patch * (i / across * s_.side + i % across), 3 * s_.side});
    std::copy_n(&one[std::size_t{1} * (i % s_.patches()) * s_.width], s_.width,
                &all[std::size_t{1} * row * s_.width]);
  }
  positions_ = load.table(all, s_.width);
  if (s_.pool > 1) share_ = load.constant(std::vector(s_.width, 1.0F / (s_.pool * s_.pool)));
}

void Siglip::add_site(AttentionSpec& spec) const {
  SiteSpec site = blocks_.site(s_.patches());
  site.batch_axis = patches_.max_rows() / s_.patches();
  spec.add_site(kVision, site);
}

void Siglip::prepare(Runtime& run, std::span<const float> pixels, int views) {
  patches_.send(run.device, pixels);
  spans_.clear();
  for (int view = 0; view < views; ++view) {
    const RowRun rows{view * s_.patches(), s_.patches()};
    spans_.push_back({rows, {rows}});
  }
  run.attention.plan(kVision, spans_, run.device.stream());
}

Tensor Siglip::encode(Runtime& run) const {
  const int rows = static_cast<int>(spans_.size()) * s_.patches();
  run.device.linear(patches_.cut(run.device, rows), patch_embedding_, blocks_.residual(rows));
  Tensor delta = positions_.top(rows);
  for (const EncoderLayer& layer : layers_)
    delta = blocks_.advance(run, layer, {kVision, rows, spans_}, delta);
  const Tensor h = blocks_.add_and_norm(run, rows, delta, final_norm_);
  return s_.pool > 1 ? pooled(run, h) : h;
}

// Seen as one wide row for each square, its patches are columns. Adding them by halves rounds least often.
Tensor Siglip::pooled(Runtime& run, Tensor patches) const {
  const int members = s_.pool * s_.pool;
  const Tensor squares{patches.data, patches.type, patches.rows / members, members * s_.width};
  for (int left = members; left > 1; left -= left / 2) {
    const int half = left / 2 * s_.width;
    run.device.add(squares.slice_cols(0, half), squares.slice_cols(left * s_.width - half, half));
  }
  const Tensor means = blocks_.residual(squares.rows);
  run.device.copy_rows(squares.slice_cols(0, s_.width), {}, means, {});
  run.device.scale(means, share_);
  return means;
}

}  // namespace ratoon
