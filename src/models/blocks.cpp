#include "models/blocks.h"

#include <algorithm>

#include "device/kv_format.h"

namespace ratoon {

MlpWeights::MlpWeights(Loader& load, const DecoderConfig& c, const std::string& layer, bool bias)
    : norm(load.vector(layer + ".post_attention_layernorm.weight", c.width, c.norm_offset)),
      gate_up(load.stack({{layer + ".mlp.gate_proj", c.mlp_width}, {layer + ".mlp.up_proj", c.mlp_width}},
                         c.width, bias)),
      down(load.matrix({layer + ".mlp.down_proj", c.width}, c.mlp_width, bias)) {}

DenseLayer::DenseLayer(Loader& load, const DecoderConfig& c, const DenseKind& kind, const std::string& name)
    : norm(load.vector(name + ".input_layernorm.weight", c.width)), mlp(load, c, name, kind.mlp_bias) {
  const std::string attn = name + ".self_attn.";
  attention.qkv = load.stack(
      {{attn + "q_proj", c.q_width()}, {attn + "k_proj", c.kv_width()}, {attn + "v_proj", c.kv_width()}},
      c.width, kind.qkv_bias);
  attention.output = load.matrix({attn + "o_proj", c.width}, c.q_width(), kind.output_bias);
  if (kind.head_norms) {
    attention.q_norm = load.vector(attn + "q_norm.weight", c.head_dim);
    attention.k_norm = load.vector(attn + "k_norm.weight", c.head_dim);
  } else {
    load.require_absent(attn + "q_norm.weight");
  }
}

// A token reads only one row of the embedding, so quantising it would gain no speed.
TokenMatrices::TokenMatrices(Loader& load, int vocab, int width, bool may_be_tied,
                             const std::string& embedding_module, const std::string& head_name)
    : head_module{head_name, vocab} {
  const Loader::Part input{.name = embedding_module, .outputs = vocab, .encoding = Encoding::plain};
  const bool tied = may_be_tied && !load.differs(head_module, input, width);
  if (tied) head_module.name = embedding_module;
  embedding = load.matrix(input, width);
  head = tied && load.format_of(head_module, width).is_plain() ? embedding : load.matrix(head_module, width);
}

AttentionSpec causal_sites(SiteSpec site, const std::string& kv_format, int few_rows) {
  site.causal = site.share_q = true;
  if (!kv_format.empty()) site.extra["kv_format"] = kv_format;
  AttentionSpec spec;
  spec.add_site("self", site);
  site.max_q_seq = few_rows;
  site.kv_site = "self";
  site.extra["split_keys"] = "true";
  return spec.add_site("few", site);
}

void store_heads(Runtime& run, Tensor qkv, const AttentionWeights& weights, float epsilon, Tensor angles,
                 std::string_view site_name, int layer, Indices kv_rows) {
  const SiteSpec& site = run.attention.spec().site(site_name);
  const Tensor q = qkv.slice_cols(0, site.num_q_heads * site.head_dim);
  const Tensor k = qkv.slice_cols(q.cols, site.num_kv_heads * site.head_dim);
  if (weights.q_norm) {
    run.ops.rms_norm(q, weights.q_norm, epsilon, q);
    run.ops.rms_norm(k, weights.k_norm, epsilon, k);
  }
  const SlotTensors slots = slot_tensors(site, run.attention.get_slot_ptrs(site_name, layer), qkv.type);
  if (is_quantised(site)) {
    run.device.rotate(qkv.slice_cols(0, q.cols + k.cols), site.head_dim, angles);
    run.device.copy_rows(q, {}, slots.q, {});
    store_kv(run.device, site, k, qkv.slice_cols(q.cols + k.cols, k.cols), slots, kv_rows);
  } else {
    run.ops.rope(qkv.slice_cols(0, q.cols + 2 * k.cols), angles,
                 {slots.q.top(qkv.rows), slots.k, slots.v, site.head_dim, kv_rows});
  }
}

Blocks::Blocks(Loader& load, const DecoderConfig& config, const ModelPlan& plan, int widest, int few_rows)
    : c_(config),
      max_rows_(plan.rows),
      few_rows_(few_rows),
      frequencies_(load.constant(c_.frequencies)),
      angles_(load.scratch(plan.rows, 2 * frequencies_.cols, DType::float32)),
      residual_(load.scratch(plan.rows, c_.width)),
      hidden_(load.scratch(plan.rows, c_.width)),
      projected_(load.scratch(plan.rows, round_up(widest, 8))),
      gate_up_(load.scratch(plan.rows, 2 * c_.mlp_width)),
      gated_(load.scratch(plan.rows, c_.mlp_width)),
      hidden_codes_(load.code_room(plan.rows, c_.width)),
      mixed_codes_(load.code_room(plan.rows, std::max(widest, c_.mlp_width))) {}

AttentionSpec Blocks::attention_spec(int layers, int kv_rows, const std::string& kv_format) const {
  return causal_sites({layers, c_.heads, c_.kv_heads, c_.head_dim, max_rows_, kv_rows}, kv_format, few_rows_);
}

Tensor Blocks::projected(int rows, const Stack& stack) const {
  return {projected_.data, projected_.type, rows, outputs_of(stack), round_up(outputs_of(stack), 8)};
}

void Blocks::embed(Runtime& run, const Matrix& embedding, const PassInputs& pass) {
  run.device.rotary_angles(pass.positions, frequencies_, angles_.top(pass.rows()));
  run.device.embed(embedding, pass.tokens, residual(pass.rows()));
}

Tensor Blocks::store_qkv(Runtime& run, const AttentionWeights& weights, int layer,
                         const PassInputs& pass) const {
  const Tensor all = projected(pass.rows(), weights.qkv);
  run.device.linears(hidden(run, all.rows, weights.qkv), weights.qkv, all);
  store_heads(run, all, weights, c_.epsilon, angles_, site_for(pass), layer, pass.kv_rows);
  return all;
}

void Blocks::finish(Runtime& run, Operand mixed, const Matrix& output, const MlpWeights& mlp, Tensor x,
                    Tensor next_norm, Operand out) const {
  const Operand h = hidden(run, x.rows, mlp.gate_up);
  const Operand gated = this->mixed(run, gated_.top(x.rows), mlp.down);
  run.ops.residual_norm(mixed, output, x, h, mlp.norm, c_.epsilon, h);
  run.ops.glu(h, mlp.gate_up, Glu::swiglu, gate_up_.top(x.rows), gated);
  run.ops.residual_norm(gated, mlp.down, x, h, next_norm, c_.epsilon, out);
}

}  // namespace ratoon
