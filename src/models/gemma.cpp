#include "models/gemma.h"

#include <cmath>

#include "device/slots.h"

namespace ratoon {
namespace {

std::vector<float> gemma_frequencies(int head_dim) {
  std::vector<float> frequencies;
  for (int i = 0; i < head_dim; i += 2) frequencies.push_back(1 / std::pow(1e4F, 1.0F * i / head_dim));
  return frequencies;
}

}  // namespace

Gemma::Gemma(Loader& load, const GemmaShape& shape, const std::string& name, int max_rows, Result result)
    : s_(shape),
      result_(result),
      frequencies_(load.constant(gemma_frequencies(s_.head_dim))),
      angles_(load.scratch(max_rows, s_.head_dim, DType::float32)),
      residual_(load.scratch(max_rows, s_.width)),
      hidden_(load.scratch(max_rows, s_.width)),
      qkv_(load.scratch(max_rows, s_.q_width() + 2 * s_.kv_width())),
      gate_up_(load.scratch(max_rows, 2 * s_.mlp_width)),
      gated_(load.scratch(max_rows, s_.mlp_width)) {
  for (int i = 0; i < s_.layers; ++i) {
    const std::string layer = name + ".layers." + std::to_string(i);
    const std::string attn = layer + ".self_attn.";
    Layer& w = layers_.emplace_back();
    norm_names_.push_back(layer + ".input_layernorm");
    w.qkv = load.stack(
        {{attn + "q_proj", s_.q_width()}, {attn + "k_proj", s_.kv_width()}, {attn + "v_proj", s_.kv_width()}},
        s_.width);
    if (result == Result::keys_and_values && i + 1 == s_.layers) return;
    w.output = load.matrix({attn + "o_proj", s_.width}, s_.q_width());
    norm_names_.push_back(layer + ".post_attention_layernorm");
    w.gate_up = load.stack({{layer + ".mlp.gate_proj", s_.mlp_width}, {layer + ".mlp.up_proj", s_.mlp_width}},
                           s_.width);
    w.down = load.matrix({layer + ".mlp.down_proj", s_.width}, s_.mlp_width);
  }
  norm_names_.push_back(name + ".norm");
}

SiteSpec Gemma::site(int kv_rows) const {
  SiteSpec site{s_.layers, s_.heads, s_.kv_heads, s_.head_dim, residual_.rows, kv_rows};
  site.share_q = true;
  return site;
}

void Gemma::place(Runtime& run, const PassInputs& pass) const {
  run.device.rotary_angles(pass.positions, frequencies_, angles_.top(pass.rows()));
}

Tensor Gemma::advance(Runtime& run, const char* site, const PassInputs& pass,
                      std::span<const Modulation> norms) const {
  const int rows = pass.rows();
  const Tensor x = residual(rows);
  const Tensor h = hidden_.top(rows);
  const Tensor both = gate_up_.top(rows);
  // Adds the result of the block before, which is in `h`, and leaves there the input of the next.
  const auto add_and_norm = [&](int i) {
    run.device.modulated_norm(x, i > 0 ? h : Tensor(), i > 0 ? norms[i - 1].gate : Tensor(), norms[i],
                              Norm::root_mean_square, 1e-6F, h);
  };
  for (int i = 0; i < s_.layers; ++i) {
    const Layer& layer = layers_[i];
    const SlotTensors slots =
        slot_tensors(run.attention.spec().site(site), run.attention.get_slot_ptrs(site, i), x.type);
    add_and_norm(2 * i);
    run.device.linears(h, layer.qkv, qkv_.top(rows));
    run.ops.rope(qkv_.top(rows), angles_, {slots.q.top(rows), slots.k, slots.v, s_.head_dim, pass.kv_rows});
    if (result_ == Result::keys_and_values && i + 1 == s_.layers) return {};
    const Tensor attended{run.attention.run(site, i, pass.spans, run.device.stream()), x.type, rows,
                          s_.q_width()};
    run.device.linear(attended, layer.output, h);
    add_and_norm(2 * i + 1);
    run.device.linears(h, layer.gate_up, both);
    run.device.gelu(both.slice_cols(0, s_.mlp_width), both.slice_cols(s_.mlp_width, s_.mlp_width),
                    gated_.top(rows));
    run.device.linear(gated_.top(rows), layer.down, h);
  }
  add_and_norm(2 * s_.layers);
  return h;
}

}  // namespace ratoon
