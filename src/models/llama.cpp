#include "models/llama.h"

#include "models/loader.h"
#include "models/model.h"

namespace ratoon {
namespace {

constexpr const char* kSelf = "self";
// The last layer again, with queries for the output rows alone: nothing reads its other rows.
constexpr const char* kReadout = "readout";

struct Layer {
  Layer(Loader& load, const LlamaConfig& c, const std::string& name) {
    const std::string attn = name + ".self_attn.";
    const std::string mlp = name + ".mlp.";
    input_norm = load.vector(name + ".input_layernorm", c.width);
    qkv = load.matrix(
        {{attn + "q_proj", c.q_width()}, {attn + "k_proj", c.kv_width()}, {attn + "v_proj", c.kv_width()}},
        c.width, c.qkv_bias);
    if (c.head_norms) q_norm = load.vector(attn + "q_norm", c.head_dim);
    if (c.head_norms) k_norm = load.vector(attn + "k_norm", c.head_dim);
    output = load.matrix({{attn + "o_proj", c.width}}, c.q_width(), c.output_bias);
    mlp_norm = load.vector(name + ".post_attention_layernorm", c.width);
    gate_up =
        load.matrix({{mlp + "gate_proj", c.mlp_width}, {mlp + "up_proj", c.mlp_width}}, c.width, c.mlp_bias);
    down = load.matrix({{mlp + "down_proj", c.width}}, c.mlp_width, c.mlp_bias);
  }

  OwnedTensor input_norm, q_norm, k_norm, mlp_norm;
  Matrix qkv, output, gate_up, down;
};

class Llama final : public Model {
 public:
  Llama(const LlamaConfig& config, Loader& load, const PassLimits& limits) : c_(config), limits_(limits) {
    // The largest tensors come first, while there is most room to hold one twice.
    const Loader::Part embedding{"model.embed_tokens", c_.vocab};
    const Loader::Part head{"lm_head", c_.vocab};
    const bool tied = c_.tied_head && !load.differs(head, embedding, c_.width);
    embedding_ = load.matrix({embedding}, c_.width);
    head_ = tied ? embedding_ : load.matrix({head}, c_.width);
    for (int i = 0; i < c_.layers; ++i) layers_.emplace_back(load, c_, "model.layers." + std::to_string(i));
    final_norm_ = load.vector("model.norm", c_.width);
    frequencies_ = load.constant(c_.frequencies);

    angles_ = load.scratch(limits.rows, c_.head_dim, DType::float32);
    residual_ = load.scratch(limits.rows, c_.width);
    output_residual_ = load.scratch(limits.outputs, c_.width);
    hidden_ = load.scratch(limits.rows, c_.width);
    qkv_ = load.scratch(limits.rows, c_.q_width() + 2 * c_.kv_width());
    gate_up_ = load.scratch(limits.rows, 2 * c_.mlp_width);
    gated_ = load.scratch(limits.rows, c_.mlp_width);
  }

  AttentionSpec attention_spec(int kv_rows) const override {
    SiteSpec site{c_.layers, c_.heads, c_.kv_heads, c_.head_dim, limits_.rows, kv_rows};
    site.causal = site.share_q = true;
    AttentionSpec spec;
    spec.add_site(kSelf, site);
    site.max_q_seq = limits_.outputs;
    site.kv_site = kSelf;
    return spec.add_site(kReadout, site);
  }

  void plan(AttentionBackend& attention, const PassInputs& pass, Stream stream) const override {
    attention.plan(kSelf, pass.spans, stream);
    attention.plan(kReadout, pass.output_spans, stream);
  }

  void advance(Ops& ops, AttentionBackend& attention, const PassInputs& pass) override {
    Device& device = ops.device();
    const int rows = static_cast<int>(pass.tokens.size());
    const Tensor x = residual_.top(rows);
    device.rotary_angles(pass.positions, frequencies_, angles_.top(rows));
    device.embed(embedding_, pass.tokens, x);
    ops.rms_norm(x, layers_[0].input_norm, c_.epsilon, hidden_.top(rows));
    for (int i = 0;; ++i) {
      project(ops, layers_[i], attention.get_slot_ptrs(kSelf, i), pass);
      if (i + 1 == c_.layers) break;
      void* attended = attention.run(kSelf, i, pass.spans, device.stream());
      finish(ops, layers_[i], attended, x, layers_[i + 1].input_norm);
    }
  }

  Tensor read_out(Ops& ops, AttentionBackend& attention, const PassInputs& pass) override {
    Device& device = ops.device();
    const int last = c_.layers - 1;
    const Tensor x = output_residual_.top(static_cast<int>(pass.outputs.size()));
    device.copy_rows(residual_, pass.outputs, x, {});
    device.copy_rows(queries(attention.get_slot_ptrs(kSelf, last).q, limits_.rows), pass.outputs,
                     queries(attention.get_slot_ptrs(kReadout, last).q, x.rows), {});
    finish(ops, layers_[last], attention.run(kReadout, last, pass.output_spans, device.stream()), x,
           final_norm_);
    return hidden_.top(x.rows);
  }

  const Matrix& head() const override { return head_; }

 private:
  Tensor queries(void* slot, int rows) const { return {slot, hidden_.type, rows, c_.q_width()}; }
  Tensor keys(void* slot) const { return {slot, hidden_.type, 0, c_.kv_width()}; }

  // From the normalised state in hidden_ to the layer's slots.
  void project(Ops& ops, const Layer& layer, const SlotPtrs& slots, const PassInputs& pass) {
    const Tensor qkv = qkv_.top(static_cast<int>(pass.tokens.size()));
    ops.device().linear(hidden_.top(qkv.rows), layer.qkv, qkv);
    if (c_.head_norms) {
      const Tensor q = qkv.slice_cols(0, c_.q_width());
      const Tensor k = qkv.slice_cols(c_.q_width(), c_.kv_width());
      ops.rms_norm(q, layer.q_norm, c_.epsilon, q);
      ops.rms_norm(k, layer.k_norm, c_.epsilon, k);
    }
    ops.rope(qkv, angles_, {queries(slots.q, qkv.rows), keys(slots.k), keys(slots.v), pass.kv_rows});
  }

  // From attention's output to the next normalised state, adding to the residual stream x on the way.
  void finish(Ops& ops, const Layer& layer, void* attended, Tensor x, Tensor next_norm) {
    const Tensor hidden = hidden_.top(x.rows);
    ops.device().linear(queries(attended, x.rows), layer.output, hidden);
    ops.residual_norm(x, hidden, layer.mlp_norm, c_.epsilon, hidden);
    ops.swiglu(hidden, layer.gate_up, gate_up_.top(x.rows), gated_.top(x.rows));
    ops.device().linear(gated_.top(x.rows), layer.down, hidden);
    ops.residual_norm(x, hidden, next_norm, c_.epsilon, hidden);
  }

  LlamaConfig c_;
  PassLimits limits_;
  Matrix embedding_, head_;
  std::vector<Layer> layers_;
  OwnedTensor final_norm_, frequencies_;
  OwnedTensor angles_, residual_, output_residual_, hidden_, qkv_, gate_up_, gated_;
};

}  // namespace

std::unique_ptr<Model> LlamaConfig::load(Loader& loader, const PassLimits& limits) const {
  return std::make_unique<Llama>(*this, loader, limits);
}

}  // namespace ratoon
