// Gemma 3 as a language model. A multimodal checkpoint's vision tower is left unread.
#include "models/blocks.h"
#include "models/families.h"
#include "models/gemma.h"
#include "models/gemma3_config.h"

namespace ratoon {
namespace {

// Versions of Transformers differ on where a multimodal checkpoint keeps its text model.
std::string text_module(const Loader& load) {
  for (const char* name : {"language_model.model", "model.language_model", "model.language_model.model"}) {
    if (load.has(std::string(name) + ".norm.weight")) return name;
  }
  return "model";
}

class Gemma3 final : public Model {
 public:
  Gemma3(const Gemma3Config& c, Loader& load, const ModelPlan& plan)
      : name_(text_module(load)),
        tokens_(load, c.vocab, c.width, c.tied_head, name_ + ".embed_tokens",
                name_.ends_with("language_model.model") ? "language_model.lm_head" : "lm_head"),
        layers_(load, c.shape, name_, plan.rows, Gemma::Result::final_states),
        norms_(layers_.fixed_norms(load)),
        outputs_(load.scratch(plan.outputs, c.width)) {
    load.require_absent(name_ + ".layers." + std::to_string(c.layers) + ".input_layernorm.weight");
  }

  // A local layer keeps the keys that have left its window, since a sequence may be cut back to any token.
  AttentionSpec attention_spec(int kv_rows, const std::string& kv_format) const override {
    AttentionSpec spec = causal_sites(layers_.site(kv_rows), kv_format, kFewRows);
    for (const char* site : {"self", "few"}) layers_.add_local_site(spec, site);
    return spec;
  }

  void plan(Runtime& run, const PassInputs& pass) const override {
    layers_.plan(run, causal_site(pass, kFewRows), pass.spans);
  }

  void advance(Runtime& run, const PassInputs& pass) override {
    layers_.embed(run, tokens_.embedding, pass.tokens, layers_.residual(pass.rows()));
    layers_.place(run, pass);
    layers_.advance(run, causal_site(pass, kFewRows), pass, norms_);
  }

  Tensor read_out(Runtime& run, const PassInputs& pass) override {
    const Tensor outputs = outputs_.top(static_cast<int>(pass.outputs.size()));
    run.device.copy_rows(layers_.final_states(pass.rows()), pass.outputs, outputs, {});
    return outputs;
  }

  const Matrix& head() const override { return tokens_.head; }

 private:
  static constexpr int kFewRows = 128;

  std::string name_;
  TokenMatrices tokens_;
  Gemma layers_;
  std::vector<Modulation> norms_;
  OwnedTensor outputs_;
};

}  // namespace

std::shared_ptr<const Architecture> read_gemma3(const Config& config) {
  Gemma3Config settings(config.text("model_type") == "gemma3" ? config.object("text_config") : config);
  settings.tied_head = config.flag("tie_word_embeddings", settings.tied_head);
  return std::make_shared<Family<Gemma3Config, Gemma3>>(std::move(settings));
}

}  // namespace ratoon
