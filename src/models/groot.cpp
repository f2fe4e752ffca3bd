#include "models/groot.h"

#include <algorithm>
#include <cmath>

#include "models/groot_dit.h"

namespace ratoon {
namespace {

constexpr const char* kMixer = "mixer";

struct ReluMlp {
  ReluMlp(Loader& load, const std::string& name, int rows, int inputs, int width, int outputs)
      : first(load.small_matrix(name + ".layer1", width, inputs)),
        second(load.small_matrix(name + ".layer2", outputs, width)),
        hidden(load.scratch(rows, width)) {}

  void apply(Runtime& run, Tensor x, Tensor out) const {
    run.device.linear(x, first, hidden);
    run.device.activate(hidden, Activation::relu);
    run.device.linear(hidden, second, out);
  }

  Matrix first, second;
  OwnedTensor hidden;
};

// Each action's row has room for its own projection, and then the step's code: sines, then cosines.
std::vector<float> rows_with_time(const GrootConfig& c) {
  const std::size_t width = c.dit.width, half = width / 2;
  std::vector<float> rows(2 * width * c.steps * c.horizon);
  for (int row = 0; row < c.steps * c.horizon; ++row) {
    for (std::size_t i = 0; i < half; ++i) {
      const float frequency = std::exp(-static_cast<float>(i) * (std::log(1e4F) / static_cast<float>(half)));
      const float angle = static_cast<float>(groot_time(c, row / c.horizon)) * frequency;
      rows[(2 * row + 1) * width + i] = std::sin(angle);
      rows[(2 * row + 1) * width + half + i] = std::cos(angle);
    }
  }
  return rows;
}

// The state's row has none.
std::vector<float> action_positions(const Loader& load, const GrootConfig& c) {
  std::vector<float> rows =
      load.values("action_head.position_embedding.weight", {c.max_horizon, c.dit.width});
  rows.resize(std::size_t{1} * c.horizon * c.dit.width);
  rows.insert(rows.begin(), c.dit.width, 0);
  return rows;
}

// Rows of `width`, with zeros after each up to the tensor's.
void send_padded(Device& device, std::span<const float> values, int width, const Tensor& to) {
  std::vector<float> padded(std::size_t{1} * to.rows * to.cols);
  for (std::size_t i = 0; i < values.size(); ++i) padded[i / width * to.cols + i % width] = values[i];
  device.send_floats(padded, to);
}

class Groot final : public FlowModel {
 public:
  Groot(Loader& load, const GrootConfig& config)
      : c_(config),
        backbone_(load, c_),
        feature_norm_(load, "action_head.vlln", c_.language.width),
        mixer_(load, c_.mixer, c_.max_image_rows() + c_.max_tokens),
        dit_(load, c_),
        state_(load.scratch(1, GrootConfig::padded(c_.state_width))),
        x_(load.scratch(c_.horizon, GrootConfig::padded(c_.action_width), DType::float32)),
        state_encoder_(load, "action_head.state_encoder", 1, state_.cols, c_.hidden_width, c_.dit.width),
        action_decoder_(load, "action_head.action_decoder", c_.horizon, c_.hidden_width, c_.hidden_width,
                        x_.cols),
        action_in_(load.small_matrix("action_head.action_encoder.W1", c_.dit.width, x_.cols)),
        action_time_(load.small_matrix("action_head.action_encoder.W2", c_.dit.width, 2 * c_.dit.width)),
        action_out_(load.small_matrix("action_head.action_encoder.W3", c_.dit.width, c_.dit.width)),
        with_time_(load.table(rows_with_time(c_), 2 * c_.dit.width)),
        positions_(load.table(action_positions(load, c_), c_.dit.width)),
        no_pulls_(load.constant(std::vector<float>(c_.horizon))),
        state_row_(load.scratch(1, c_.dit.width)),
        rounded_x_(load.scratch(x_.rows, x_.cols)),
        mixed_(load.scratch(c_.horizon, c_.dit.width)),
        denoised_(load.scratch(c_.horizon, c_.hidden_width)),
        velocities_(load.scratch(c_.steps * c_.horizon, x_.cols, DType::float32)) {
    EncoderNames names = kDitNames;
    names.attention_norm = "norm1";
    names.mlp_norm = "norm3";
    mixer_layers_ =
        EncoderLayer::all(load, c_.mixer, names, "action_head.vl_self_attention.transformer_blocks");
  }

  AttentionSpec attention_spec() const override {
    AttentionSpec spec;
    backbone_.add_sites(spec);
    if (c_.mixer.layers > 0) spec.add_site(kMixer, mixer_.site(c_.max_image_rows() + c_.max_tokens));
    dit_.add_sites(spec);
    return spec;
  }

  int layers_run() const override {
    return c_.vision.encoder.layers + c_.language.layers + c_.mixer.layers + c_.steps * c_.dit.layers;
  }

  void for_each_shape(const Device& /*device*/, const OnShape& visit) const override {
    const std::size_t token_pixels = std::size_t{3} * c_.vision.token_side() * c_.vision.token_side();
    for (const int tokens : c_.view_tokens) {
      PolicyInput input{.views = c_.views,
                        .pixels = Unfilled<float>(token_pixels * tokens * c_.views, 0),
                        .places = std::vector(c_.views, ViewPlace{1, tokens})};
      for (int text = GrootConfig::kTextStep; text <= c_.max_tokens; text += GrootConfig::kTextStep) {
        input.tokens.resize(text);
        visit(input, {}, c_.views * tokens + text);
      }
    }
  }

  int prepare(Runtime& run, const PolicyInput& input, const FlowPath& path) override {
    turn_ = backbone_.prepare(run, input);
    mixer_spans_ = {{turn_.images, {turn_.images, turn_.text}}, {turn_.text, {turn_.images, turn_.text}}};
    if (c_.mixer.layers > 0) run.attention.plan(kMixer, mixer_spans_, run.device.stream());
    dit_.prepare(run, turn_);
    send_padded(run.device, input.state, c_.state_width, state_);
    send_padded(run.device, path.noise, c_.action_width, x_);
    send_padded(run.device, path.noise, c_.action_width, rounded_x_);
    return turn_.text.first * c_.max_tokens + turn_.all;
  }

  void infer(Runtime& run) const override {
    backbone_.read(run);
    dit_.read_turn(run, mix(run, backbone_.features()));
    state_encoder_.apply(run, state_, state_row_);
    for (int step = 0; step < c_.steps; ++step) {
      embed_rows(run, step);
      dit_.advance(run, step, positions_, denoised_);
      const Tensor velocity = velocities_.slice_rows(step * c_.horizon, c_.horizon);
      action_decoder_.apply(run, denoised_, velocity);
      // Time runs forwards here, and nothing guides it.
      run.device.flow({x_, velocity, x_, static_cast<const float*>(no_pulls_.data), 0, -1.0F / c_.steps},
                      rounded_x_);
    }
  }

  Tensor chunk() const override { return x_; }

  std::map<std::string, std::vector<Tensor>> stages(Runtime& /*run*/) const override {
    const auto live = [&](RowRun rows) { return backbone_.features().slice_rows(rows.first, rows.count); };
    return {{"image_features", {live(turn_.images)}},
            {"text_features", {live(turn_.text)}},
            {"velocities", {velocities_}}};
  }

 private:
  // Lets each row of the turn see those after it too.
  Tensor mix(Runtime& run, Tensor features) const {
    const Tensor x = mixer_.residual(turn_.all);
    run.device.modulated_norm(features, {}, {}, feature_norm_, Norm::layer, 1e-5F, x);
    Tensor delta;
    for (const EncoderLayer& layer : mixer_layers_)
      delta = mixer_.advance(run, layer, {kMixer, x.rows, mixer_spans_}, delta);
    if (delta) run.device.add(x, delta);
    return x;
  }

  void embed_rows(Runtime& run, int step) const {
    const Tensor with_time = with_time_.slice_rows(step * c_.horizon, c_.horizon);
    run.device.copy_rows(state_row_, {}, dit_.residual(), {});
    run.device.linear(rounded_x_, action_in_, with_time.slice_cols(0, c_.dit.width));
    run.device.linear(with_time, action_time_, mixed_);
    run.device.silu(mixed_, mixed_);
    run.device.linear(mixed_, action_out_, dit_.residual().slice_rows(1, c_.horizon));
  }

  GrootConfig c_;
  GrootBackbone backbone_;
  LayerNorm feature_norm_;
  std::vector<EncoderLayer> mixer_layers_;
  EncoderBlocks mixer_;
  GrootDit dit_;
  OwnedTensor state_, x_;
  ReluMlp state_encoder_, action_decoder_;
  Matrix action_in_, action_time_, action_out_;
  OwnedTensor with_time_, positions_, no_pulls_, state_row_, rounded_x_, mixed_, denoised_, velocities_;

  TurnRows turn_;
  std::vector<AttentionSpan> mixer_spans_;
};

}  // namespace

std::unique_ptr<FlowModel> load_groot(Loader& load, const GrootConfig& config) {
  return std::make_unique<Groot>(load, config);
}

}  // namespace ratoon
