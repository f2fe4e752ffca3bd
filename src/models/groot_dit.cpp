#include "models/groot_dit.h"

#include <algorithm>
#include <cmath>

namespace ratoon {
namespace {

constexpr const char *kDitSelf = "dit_self", *kDitText = "dit_text", *kDitImages = "dit_images";
constexpr int kTimeCodeWidth = 256;

std::string dit_module(const std::string& name) { return "action_head.model." + name; }
std::string dit_block(int block) { return dit_module("transformer_blocks." + std::to_string(block)); }

// A row for each step: cosines, then sines. They are rounded to float at each step, as they were in training.
std::vector<float> dit_time_codes(const GrootConfig& c) {
  constexpr int kHalf = kTimeCodeWidth / 2;
  std::vector<float> codes;
  for (int step = 0; step < c.steps; ++step) {
    for (int i = 0; i < kTimeCodeWidth; ++i) {
      const float frequency = std::exp(-std::log(1e4F) * static_cast<float>(i % kHalf) / (kHalf - 1));
      const float angle = static_cast<float>(groot_time(c, step)) * frequency;
      codes.push_back(i < kHalf ? std::cos(angle) : std::sin(angle));
    }
  }
  return codes;
}

}  // namespace

GrootDit::GrootDit(Loader& load, const GrootConfig& config)
    : c_(config),
      rows_(1 + c_.horizon),
      blocks_(load, c_.dit, rows_),
      projection_(load.matrix({dit_module("proj_out_2"), c_.hidden_width}, c_.dit.width, true)),
      ones_(load.constant(std::vector(c_.dit.width, 1.0F))),
      self_{{0, rows_}, {{0, rows_}}} {
  for (int i = 0; i < c_.dit.layers; ++i) {
    layers_.emplace_back(load, c_.dit, kDitNames, dit_block(i), i % 2 == 0 ? c_.language.width : 0);
    passes_.push_back(i % 2 == 1      ? EncoderPass{kDitSelf, rows_, {&self_, 1}}
                      : reads_text(i) ? EncoderPass{kDitText, rows_, {&text_, 1}, text_blocks_++}
                                      : EncoderPass{kDitImages, rows_, {&images_, 1}, image_blocks_++});
  }
  tabulate_time(load);
}

// Whatever depends on the time alone is the same in every inference.
void GrootDit::tabulate_time(Loader& load) {
  const int width = c_.dit.width;
  std::vector<float> time = dit_time_codes(c_);
  for (const std::string module : {"linear_1", "linear_2"}) {
    const int inputs = static_cast<int>(time.size()) / c_.steps;
    time = load.applied(dit_module("timestep_encoder.timestep_embedder." + module), width, inputs, time);
    for (float& value : time) value /= 1 + std::exp(-value);
  }
  for (int i = 0; i <= c_.dit.layers; ++i) {
    const bool is_output = i == c_.dit.layers;
    std::vector<float> halves = load.applied(
        is_output ? dit_module("proj_out_1") : dit_block(i) + ".norm1.linear", 2 * width, width, time);
    for (auto scale = halves.begin(); scale != halves.end(); scale += 2L * width) {
      if (is_output) std::swap_ranges(scale, scale + width, scale + width);  // whose shift comes first
      std::for_each_n(scale, width, [](float& value) { ++value; });
    }
    modulations_.push_back(load.table(halves, width, DType::float32));
  }
}

void GrootDit::add_sites(AttentionSpec& spec) const {
  spec.add_site(kDitSelf, blocks_.site(rows_));
  const auto add_crossing = [&](const char* name, int blocks, int keys) {
    SiteSpec site = blocks_.site(rows_);
    site.num_layers = blocks;
    site.max_kv_seq = keys;
    site.share_q = true;
    spec.add_site(name, site);
  };
  add_crossing(kDitText, text_blocks_, c_.max_tokens);
  add_crossing(kDitImages, image_blocks_, c_.max_image_rows());
}

void GrootDit::prepare(Runtime& run, const TurnRows& turn) {
  turn_ = turn;
  text_ = {self_.queries, {{0, turn.text.count}}};
  images_ = {self_.queries, {turn.images}};
  run.attention.plan(kDitSelf, {&self_, 1}, run.device.stream());
  run.attention.plan(kDitText, {&text_, 1}, run.device.stream());
  run.attention.plan(kDitImages, {&images_, 1}, run.device.stream());
}

void GrootDit::read_turn(Runtime& run, Tensor features) const {
  for (int i = 0; i < c_.dit.layers; i += 2) {
    blocks_.store_keys(run, layers_[i], passes_[i],
                       reads_text(i) ? turn_.padded_text(features) : turn_.padded_images(features));
  }
}

void GrootDit::advance(Runtime& run, int step, Tensor delta, Tensor out) const {
  const auto modulation = [&](int i) {
    return Modulation{modulations_[i].slice_rows(2 * step, 1), modulations_[i].slice_rows(2 * step + 1, 1)};
  };
  for (int i = 0; i < c_.dit.layers; ++i)
    delta = blocks_.advance(run, layers_[i], passes_[i], delta, modulation(i), {ones_});
  const Tensor h = blocks_.hidden(rows_);
  run.device.modulated_norm(residual(), delta, {}, modulation(c_.dit.layers), Norm::layer, 1e-6F, h);
  run.device.linear(h.slice_rows(1, c_.horizon), projection_, out);
}

}  // namespace ratoon
