#include "models/groot_backbone.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace ratoon {
namespace {

constexpr const char* kTurn = "self";

// A checkpoint names its backbone, and does not hold that one's config.
DecoderConfig qwen3_config(const GrootConfig& c) {
  const Qwen3Shape& s = c.language;
  const std::string fields = fmt::format(
      R"({{"vocab_size": {}, "num_hidden_layers": {}, "hidden_size": {}, "intermediate_size": {},
           "num_attention_heads": {}, "num_key_value_heads": {}, "head_dim": {}, "rope_theta": {}}})",
      s.vocab, s.layers, s.width, s.mlp_width, s.heads, s.kv_heads, s.head_dim, c.is_n1_7() ? 5e6 : 1e6);
  return {Config::parse(fields, "the backbone's weights"), {}};
}

// In time, height and width, which differ only within an image of Qwen3-VL's.
using Position = std::array<int, 3>;

// Interleaved M-RoPE: the three take turns over a head's first 60 pairs, and time has the rest.
void write_angles(const Position& position, std::span<const float> frequencies, float* row) {
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    const float angle = static_cast<float>(position[i < 60 ? i % 3 : 0]) * frequencies[i];
    row[i] = std::cos(angle);
    row[frequencies.size() + i] = std::sin(angle);
  }
}

}  // namespace

GrootBackbone::GrootBackbone(Loader& load, const GrootConfig& config)
    : c_(config),
      qwen_(qwen3_config(c_)),
      embedding_(load.matrix({.name = fmt::format("{}.embed_tokens", c_.language_name()),
                              .outputs = qwen_.vocab,
                              .encoding = Encoding::plain},
                             qwen_.width)),
      vision_(c_.is_n1_7() ? load_qwen3_vision(load, c_) : load_siglip2(load, c_)),
      final_norm_(load.vector(fmt::format("{}.norm.weight", c_.language_name()), qwen_.width)),
      blocks_(load, qwen_, {c_.max_image_rows() + c_.max_tokens}, qwen_.q_width() + 2 * qwen_.kv_width(),
              /*few_rows=*/1),
      tokens_(load.scratch(1, c_.max_image_rows() + c_.max_tokens, DType::float32)),
      kv_rows_(load.scratch(1, tokens_.cols, DType::float32)) {
  for (int i = 0; i < qwen_.layers; ++i) {
    layers_.emplace_back(load, qwen_, DenseKind{.head_norms = true},
                         fmt::format("{}.layers.{}", c_.language_name(), i));
  }
}

// No layer's keys are read again, so all take turns in one set of slots.
void GrootBackbone::add_sites(AttentionSpec& spec) const {
  vision_->add_site(spec);
  spec.add_site(kTurn, blocks_.attention_spec(1, tokens_.cols, "").site(kTurn));
}

void GrootBackbone::lay_out(Runtime& run, const PolicyInput& input) {
  const Tensor table = blocks_.angles(rows_.all);
  std::vector<float> angles(table.bytes() / sizeof(float));
  std::vector<int> kv_rows(rows_.all, -1);
  int keys = 0, time = 0, image_row = 0, text_row = rows_.text.first;
  spans_.clear();
  const auto add = [&](int& row, int count, auto position_of) {
    if (count > 0) spans_.push_back({{row, count}, {{0, keys + count}}});
    for (int i = 0; i < count; ++i, ++row) {
      kv_rows[row] = keys++;
      write_angles(position_of(i), qwen_.frequencies, &angles[std::size_t{1} * row * table.cols]);
    }
  };
  const auto add_line = [&](int& row, int count) {
    add(row, count, [&](int i) { return Position{time + i, time + i, time + i}; });
    time += count;
  };
  for (const ViewPlace& view : input.places) {
    add_line(text_row, rows_.text.first + view.after - text_row);
    if (c_.is_n1_7()) {
      add(image_row, view.tokens(),
          [&](int i) { return Position{time, time + i / view.width, time + i % view.width}; });
      time += std::max(view.height, view.width);
    } else {
      add_line(image_row, view.tokens());
    }
  }
  add_line(text_row, rows_.text.first + rows_.text.count - text_row);

  run.device.send_floats(angles, table);
  run.device.upload(kv_rows.data(), kv_rows_.data, kv_rows.size() * sizeof(int));
  run.attention.plan(kTurn, spans_, run.device.stream());
}

TurnRows GrootBackbone::prepare(Runtime& run, const PolicyInput& input) {
  int images = 0;
  for (const ViewPlace& view : input.places) images += view.tokens();
  const int padded = c_.views * *std::ranges::lower_bound(c_.view_tokens, ceil_div(images, c_.views));
  const int text = static_cast<int>(input.tokens.size());
  if (input.places != places_ || text != rows_.text.count) {
    places_.clear();
    rows_ = {{0, images}, {padded, text}, padded + round_up(text, GrootConfig::kTextStep)};
    lay_out(run, input);
    places_ = input.places;
  }
  vision_->prepare(run, input, padded);
  std::vector<int> tokens(rows_.all);
  std::ranges::copy(input.tokens, tokens.begin() + padded);
  run.device.upload(tokens.data(), tokens_.data, tokens.size() * sizeof(int));
  return rows_;
}

void GrootBackbone::read(Runtime& run) const {
  const PassInputs pass{.tokens = Indices(static_cast<const int*>(tokens_.data), rows_.all),
                        .kv_rows = Indices(static_cast<const int*>(kv_rows_.data), rows_.all),
                        .spans = spans_};
  const Tensor x = blocks_.residual(rows_.all);
  const std::vector<Tensor> deep = vision_->encode(run, rows_.padded_images(x));
  run.device.embed(embedding_, pass.tokens.subspan(rows_.text.first), rows_.padded_text(x));

  run.ops.rms_norm(x, layers_[0].norm, qwen_.epsilon, blocks_.hidden(run, x.rows, layers_[0].attention.qkv));
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    const bool is_last = i + 1 == layers_.size();
    const Tensor next_norm = is_last ? final_norm_ : layers_[i + 1].norm;
    const Operand next =
        is_last ? Operand(blocks_.hidden(x.rows)) : blocks_.hidden(run, x.rows, layers_[i + 1].attention.qkv);
    blocks_.store_qkv(run, layers_[i].attention, 0, pass);
    const Tensor attended = blocks_.queries(run.attention.run(kTurn, 0, spans_, run.device.stream()), x.rows);
    blocks_.finish(run, attended, layers_[i].attention.output, layers_[i].mlp, x, next_norm, next);
    // The features are the last layer's own, before DeepStack would add to them.
    if (is_last || i >= deep.size()) continue;
    run.device.add(rows_.padded_images(x), deep[i]);
    run.ops.rms_norm(x, next_norm, qwen_.epsilon, next);
  }
}

}  // namespace ratoon
