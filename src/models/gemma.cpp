#include "models/gemma.h"

#include <cmath>

namespace ratoon {
namespace {

std::vector<float> gemma_frequencies(int head_dim) {
  std::vector<float> frequencies;
  for (int i = 0; i < head_dim; i += 2) frequencies.push_back(1 / std::pow(1e4F, 1.0F * i / head_dim));
  return frequencies;
}

std::string local_twin(const std::string& site) { return site + "_local"; }

}  // namespace

Gemma::Rotation::Rotation(Loader& load, std::span<const float> values, int max_rows)
    : frequencies(load.constant(values)),
      angles(load.scratch(max_rows, 2 * frequencies.cols, DType::float32)) {}

Gemma::Gemma(Loader& load, const GemmaShape& shape, const std::string& name, int max_rows, Result result)
    : s_(shape),
      result_(result),
      global_(load, s_.gemma3 ? s_.gemma3->global_frequencies : gemma_frequencies(s_.head_dim), max_rows),
      embedding_scale_(load.constant(std::vector(s_.width, std::sqrt(1.0F * s_.width)))),
      residual_(load.scratch(max_rows, s_.width)),
      hidden_(load.scratch(max_rows, s_.width)),
      qkv_(load.scratch(max_rows, s_.q_width() + 2 * s_.kv_width())),
      gate_up_(load.scratch(max_rows, 2 * s_.mlp_width)),
      gated_(load.scratch(max_rows, s_.mlp_width)),
      hidden_codes_(load.code_room(max_rows, s_.width)),
      gated_codes_(load.code_room(max_rows, s_.mlp_width)) {
  if (s_.gemma3) local_.emplace(load, s_.gemma3->local_frequencies, max_rows);
  const auto gemma3_norm = [&](const std::string& module, int size) {
    return s_.gemma3 ? load.vector(module + ".weight", size, /*offset=*/1) : OwnedTensor();
  };
  for (int i = 0; i < s_.layers; ++i) {
    const std::string layer = name + ".layers." + std::to_string(i);
    const std::string attn = layer + ".self_attn.";
    Layer& w = layers_.emplace_back();
    norm_names_.push_back(layer + ".input_layernorm");
    w.attention.qkv = load.stack(
        {{attn + "q_proj", s_.q_width()}, {attn + "k_proj", s_.kv_width()}, {attn + "v_proj", s_.kv_width()}},
        s_.width);
    w.attention.q_norm = gemma3_norm(attn + "q_norm", s_.head_dim);
    w.attention.k_norm = gemma3_norm(attn + "k_norm", s_.head_dim);
    if (result == Result::keys_and_values && i + 1 == s_.layers) return;
    w.attention.output = load.matrix({attn + "o_proj", s_.width}, s_.q_width());
    // The first Gemma gives this name to the norm before the MLP.
    w.after_attention = gemma3_norm(layer + ".post_attention_layernorm", s_.width);
    norm_names_.push_back(layer + (s_.gemma3 ? ".pre_feedforward_layernorm" : ".post_attention_layernorm"));
    w.gate_up = load.stack({{layer + ".mlp.gate_proj", s_.mlp_width}, {layer + ".mlp.up_proj", s_.mlp_width}},
                           s_.width);
    w.down = load.matrix({layer + ".mlp.down_proj", s_.width}, s_.mlp_width);
    w.after_mlp = gemma3_norm(layer + ".post_feedforward_layernorm", s_.width);
  }
  norm_names_.push_back(name + ".norm");
}

std::vector<Modulation> Gemma::fixed_norms(Loader& load) {
  std::vector<Modulation> norms;
  norms.reserve(norm_names_.size());
  for (const std::string& name : norm_names_)
    norms.push_back({norms_.emplace_back(load.vector(name + ".weight", s_.width, /*offset=*/1))});
  return norms;
}

SiteSpec Gemma::site(int kv_rows) const {
  SiteSpec site{s_.layers, s_.heads, s_.kv_heads, s_.head_dim, residual_.rows, kv_rows};
  site.share_q = true;
  if (s_.gemma3) site.scale = s_.gemma3->score_scale;
  return site;
}

void Gemma::add_local_site(AttentionSpec& spec, const std::string& site) const {
  if (!has_window()) return;
  SiteSpec twin = spec.site(site);
  if (twin.kv_site.empty()) twin.kv_site = site;
  twin.sliding_window = s_.gemma3->window->before;
  twin.window_right = s_.gemma3->window->after;
  spec.add_site(local_twin(site), twin);
}

void Gemma::plan(Runtime& run, const std::string& site, std::span<const AttentionSpan> spans) const {
  run.attention.plan(site, spans, run.device.stream());
  if (has_window()) run.attention.plan(local_twin(site), spans, run.device.stream());
}

void Gemma::embed(Runtime& run, const Matrix& embedding, Indices tokens, Tensor out) const {
  run.device.embed(embedding, tokens, out);
  run.device.scale(out, embedding_scale_);
}

void Gemma::place(Runtime& run, const PassInputs& pass) const {
  run.device.rotary_angles(pass.positions, global_.frequencies, global_.angles.top(pass.rows()));
  if (local_) run.device.rotary_angles(pass.positions, local_->frequencies, local_->angles.top(pass.rows()));
}

Tensor Gemma::advance(Runtime& run, const char* site, const PassInputs& pass,
                      std::span<const Modulation> norms) const {
  const int rows = pass.rows();
  const Tensor x = residual(rows);
  const Tensor h = hidden_.top(rows);
  // Adds the result of the block before, which is in `h`, and leaves there the input of the next.
  const auto add_and_norm = [&](int i, const Stack& readers) {
    const Operand out = run.ops.operand(h, readers, hidden_codes_.data);
    run.device.modulated_norm(x, i > 0 ? h : Tensor(), i > 0 ? norms[i - 1].gate : Tensor(), norms[i],
                              Norm::root_mean_square, s_.epsilon, out);
    return out;
  };
  const auto end_block = [&](const Operand& input, const Matrix& w, const Tensor& norm) {
    run.device.linear(input, w, h);
    if (norm) run.device.modulated_norm(h, {}, {}, {norm}, Norm::root_mean_square, s_.epsilon, h);
  };
  for (int i = 0; i < s_.layers; ++i) {
    const Layer& layer = layers_[i];
    const bool local = s_.gemma3 && s_.gemma3->local[i];
    const std::string own_site = local && has_window() ? local_twin(site) : site;
    run.device.linears(add_and_norm(2 * i, layer.attention.qkv), layer.attention.qkv, qkv_.top(rows));
    store_heads(run, qkv_.top(rows), layer.attention, s_.epsilon, local ? local_->angles : global_.angles,
                own_site, i, pass.kv_rows);
    if (result_ == Result::keys_and_values && i + 1 == s_.layers) return {};
    end_block(
        Tensor{run.attention.run(own_site, i, pass.spans, run.device.stream()), x.type, rows, s_.q_width()},
        layer.attention.output, layer.after_attention);
    const Operand gated = run.ops.operand(gated_.top(rows), {&layer.down, 1}, gated_codes_.data);
    run.ops.glu(add_and_norm(2 * i + 1, layer.gate_up), layer.gate_up, Glu::geglu, gate_up_.top(rows), gated);
    end_block(gated, layer.down, layer.after_mlp);
  }
  return add_and_norm(2 * s_.layers, {});
}

}  // namespace ratoon
