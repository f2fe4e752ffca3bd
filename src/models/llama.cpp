// Llama, and the dense Qwens: Qwen2 adds biases to Q, K and V, and Qwen3 normalises each head of Q and K.
#include "models/blocks.h"
#include "models/families.h"

namespace ratoon {
namespace {

// The last layer again, with queries for the output rows alone: nothing reads its other rows.
constexpr const char* kReadout = "readout";

struct LlamaConfig : DecoderConfig {
  LlamaConfig(const Config& config, const std::string& type)
      : DecoderConfig(config, {type == "llama" ? 2048 : 32768, type == "qwen3" ? 128 : 0}) {
    kind.output_bias = type != "qwen2" && config.flag("attention_bias", false);
    kind.qkv_bias = type == "qwen2" || kind.output_bias;
    kind.mlp_bias = type == "llama" && config.flag("mlp_bias", false);
    kind.head_norms = type == "qwen3";
  }

  DenseKind kind;
};

class Llama final : public Model {
 public:
  // The largest tensors come first, while there is most room to hold one twice.
  Llama(const LlamaConfig& config, Loader& load, const ModelPlan& plan)
      : c_(config),
        tokens_(load, c_.vocab, c_.width, c_.tied_head, "model.embed_tokens"),
        final_norm_(load.vector("model.norm.weight", c_.width)),
        blocks_(load, c_, plan, c_.q_width() + 2 * c_.kv_width(), /*few_rows=*/128),
        output_residual_(load.scratch(plan.outputs, c_.width)) {
    for (int i = 0; i < c_.layers; ++i)
      layers_.emplace_back(load, c_, c_.kind, "model.layers." + std::to_string(i));
    load.require_absent("model.layers." + std::to_string(c_.layers) + ".input_layernorm.weight");
  }

  AttentionSpec attention_spec(int kv_rows, const std::string& kv_format) const override {
    AttentionSpec spec = blocks_.attention_spec(c_.layers, kv_rows, kv_format);
    SiteSpec readout = spec.site("few");
    readout.max_q_seq = output_residual_.rows;
    return spec.add_site(kReadout, readout);
  }

  void plan(Runtime& run, const PassInputs& pass) const override {
    run.attention.plan(blocks_.site_for(pass), pass.spans, run.device.stream());
    run.attention.plan(kReadout, pass.output_spans, run.device.stream());
  }

  void advance(Runtime& run, const PassInputs& pass) override {
    const Tensor x = blocks_.residual(pass.rows());
    blocks_.embed(run, tokens_.embedding, pass);
    run.ops.rms_norm(x, layers_[0].norm, c_.epsilon, input_of(run, 0, x.rows));
    for (int i = 0;; ++i) {
      blocks_.store_qkv(run, layers_[i].attention, i, pass);
      if (i + 1 == c_.layers) break;
      finish(run, blocks_.site_for(pass), i, pass.spans, x, layers_[i + 1].norm,
             input_of(run, i + 1, x.rows));
    }
  }

  Tensor read_out(Runtime& run, const PassInputs& pass) override {
    const int last = c_.layers - 1;
    const auto queries = [&](const char* site) {
      return blocks_.queries(run.attention.get_slot_ptrs(site, last).q, 0);
    };
    const Tensor x = output_residual_.top(static_cast<int>(pass.outputs.size()));
    run.device.copy_rows(blocks_.residual(pass.rows()), pass.outputs, x, {});
    run.device.copy_rows(queries(blocks_.site_for(pass)), pass.outputs, queries(kReadout), {});
    finish(run, kReadout, last, pass.output_spans, x, final_norm_, blocks_.hidden(x.rows));
    return blocks_.hidden(x.rows);
  }

  const Matrix& head() const override { return tokens_.head; }

 private:
  Operand input_of(Runtime& run, int i, int rows) {
    return blocks_.hidden(run, rows, layers_[i].attention.qkv);
  }

  void finish(Runtime& run, const char* site, int i, std::span<const AttentionSpan> spans, Tensor x,
              Tensor next_norm, Operand out) {
    const Tensor attended = blocks_.queries(run.attention.run(site, i, spans, run.device.stream()), x.rows);
    blocks_.finish(run, attended, layers_[i].attention.output, layers_[i].mlp, x, next_norm, out);
  }

  LlamaConfig c_;
  TokenMatrices tokens_;
  std::vector<DenseLayer> layers_;
  OwnedTensor final_norm_;
  Blocks blocks_;
  OwnedTensor output_residual_;
};

}  // namespace

std::shared_ptr<const Architecture> read_llama(const Config& config) {
  return std::make_shared<Family<LlamaConfig, Llama>>(LlamaConfig(config, config.text("model_type")));
}

}  // namespace ratoon
