// Qwen3.5 and 3.6, dense: Gated DeltaNet layers between gated attention layers, and a head that drafts.
#include <algorithm>

#include "models/blocks.h"
#include "models/families.h"

namespace ratoon {
namespace {

struct HybridConfig : DecoderConfig {
  HybridConfig(const Config& outer, const Config& config) : DecoderConfig(config, {32768, 256, 0.25}) {
    norm_offset = 1;
    half_type = DType::bfloat16;  // as it was trained, which is safe from overflow
    tied_head = tied_head || outer.flag("tie_word_embeddings", false);
    delta = {.key_heads = config.size("linear_num_key_heads", {}, 1 << 10),
             .value_heads = config.size("linear_num_value_heads", {}, 1 << 10),
             .key_dim = config.size("linear_key_head_dim", {}, 128),
             .value_dim = config.size("linear_value_head_dim", {}, 128)};
    if (delta.value_heads % delta.key_heads != 0)
      config.refuse("linear_num_key_heads", "must divide linear_num_value_heads");
    if (delta.key_dim % 8 != 0) config.refuse("linear_key_head_dim", "must be a multiple of 8");
    if (delta.value_dim % 8 != 0) config.refuse("linear_value_head_dim", "must be a multiple of 8");
    if (config.size("linear_conv_kernel_dim", 4) != RecurrenceSpec::kTaps)
      config.refuse("linear_conv_kernel_dim", "must be 4");
    if (config.flag("attention_bias", false)) config.refuse("attention_bias", "must be false");
    if (!config.flag("attn_output_gate", true)) config.refuse("attn_output_gate", "must be true");

    const std::vector<std::string> types = config.texts("layer_types");
    const int interval = config.size("full_attention_interval", 4);
    for (int i = 0; i < layers; ++i)
      attends.push_back(i < std::ssize(types) ? types[i] == "full_attention" : (i + 1) % interval == 0);
    delta.layers = static_cast<int>(std::ranges::count(attends, false));
    if (config.has("layer_types") &&
        (std::ssize(types) != layers || std::ranges::count(types, "linear_attention") != delta.layers)) {
      config.refuse("layer_types",
                    "must say linear_attention or full_attention for each of num_hidden_layers");
    }
    if (delta.layers == 0) config.refuse("layer_types", "must include a linear_attention layer");
  }

  int value_width() const { return delta.value_heads * delta.value_dim; }
  // [q | k | v | z | a | b]
  int delta_width() const { return delta.channels() + value_width() + 2 * delta.value_heads; }

  RecurrenceSpec delta;
  std::vector<bool> attends;
};

// [q | k | v | gate]. The checkpoint has each head's gate after its query.
AttentionWeights load_attention(Loader& load, const HybridConfig& c, const std::string& name) {
  return {load.stack({{name + "q_proj", c.q_width(), c.head_dim, 0},
                      {name + "k_proj", c.kv_width()},
                      {name + "v_proj", c.kv_width()},
                      {name + "q_proj", c.q_width(), c.head_dim, 1}},
                     c.width),
          load.matrix({name + "o_proj", c.width}, c.q_width()),
          load.vector(name + "q_norm.weight", c.head_dim, 1),
          load.vector(name + "k_norm.weight", c.head_dim, 1)};
}

// Never quantised: it is small, and the state would carry its errors far.
Loader::Part gate_part(const HybridConfig& c, const std::string& name) {
  return {.name = name, .outputs = c.delta.value_heads, .encoding = Encoding::plain};
}

struct DeltaNet {
  DeltaNet(Loader& load, const HybridConfig& c, const std::string& name)
      : input(load.stack({{name + "in_proj_qkv", c.delta.channels()},
                          {name + "in_proj_z", c.value_width()},
                          gate_part(c, name + "in_proj_a"),
                          gate_part(c, name + "in_proj_b")},
                         c.width)),
        output(load.matrix({name + "out_proj", c.width}, c.value_width())),
        taps(load.flattened(name + "conv1d.weight", {c.delta.channels(), 1, RecurrenceSpec::kTaps})),
        a_log(load.vector(name + "A_log", c.delta.value_heads)),
        dt_bias(load.vector(name + "dt_bias", c.delta.value_heads)),
        norm(load.vector(name + "norm.weight", c.delta.value_dim)),
        kept(load.scratch(Recurrence::kFewRows, round_up(c.delta_width(), 8))) {}

  Stack input;
  Matrix output;
  OwnedTensor taps, a_log, dt_bias, norm;
  OwnedTensor kept;  // the inputs of the last pass of few rows, for `replay`
};

struct Layer {
  Layer(Loader& load, const HybridConfig& c, const std::string& name, bool attends, int index)
      : norm(load.vector(name + ".input_layernorm.weight", c.width, 1)), mlp(load, c, name), index(index) {
    if (attends) {
      attention = load_attention(load, c, name + ".self_attn.");
    } else {
      delta.emplace(load, c, name + ".linear_attn.");
    }
  }

  const Stack& input() const { return delta ? delta->input : attention.qkv; }

  OwnedTensor norm;
  AttentionWeights attention;
  std::optional<DeltaNet> delta;
  MlpWeights mlp;
  int index;  // among the layers of its kind
};

struct Mtp {
  Mtp(Loader& load, const HybridConfig& c, const ModelPlan& plan, const TokenMatrices& tokens, int index)
      : embedding_norm(load.vector("mtp.pre_fc_norm_embedding.weight", c.width, 1)),
        state_norm(load.vector("mtp.pre_fc_norm_hidden.weight", c.width, 1)),
        final_norm(load.vector("mtp.norm.weight", c.width, 1)),
        join(load.matrix({"mtp.fc", c.width}, 2 * c.width)),
        layer(load, c, "mtp.layers.0", true, index),
        pairs(load.scratch(plan.rows, 2 * c.width)),
        head(tokens.head) {
    Loader::Part copy = tokens.head_module;
    copy.encoding = Encoding::nvfp4;
    if (plan.cheap_drafts && load.format_of(copy, c.width).encoding != head.format.encoding)
      head = load.matrix(copy, c.width);
  }

  OwnedTensor embedding_norm, state_norm, final_norm;
  Matrix join;
  Layer layer;
  OwnedTensor pairs;
  Matrix head;
};

class Hybrid final : public Model, DraftHead {
 public:
  Hybrid(const HybridConfig& config, Loader& load, const ModelPlan& plan)
      : c_(config),
        prefix_(load.has("model.language_model.norm.weight") ? "model.language_model." : "model."),
        tokens_(load, c_.vocab, c_.width, c_.tied_head, prefix_ + "embed_tokens"),
        final_norm_(load.vector(prefix_ + "norm.weight", c_.width, 1)),
        blocks_(load, c_, plan, std::max(c_.delta_width(), 2 * (c_.q_width() + c_.kv_width())),
                /*few_rows=*/512),
        mixed_(load.scratch(plan.rows, c_.value_width())),
        states_(load.scratch(1 + plan.rows, c_.width)),
        outputs_(load.scratch(plan.outputs, c_.width)) {
    c_.delta.max_rows = plan.rows;
    for (int i = 0; i < c_.layers; ++i) {
      layers_.emplace_back(load, c_, prefix_ + "layers." + std::to_string(i), c_.attends[i],
                           c_.attends[i] ? attention_layers_++ : i - attention_layers_);
    }
    load.require_absent(prefix_ + "layers." + std::to_string(c_.layers) + ".input_layernorm.weight");
    // Its keys and values are one more layer of the model's sites, in the rows of the tokens that it embeds.
    if (plan.drafts && load.has_matrix("mtp.fc")) mtp_.emplace(load, c_, plan, tokens_, attention_layers_++);
  }

  AttentionSpec attention_spec(int kv_rows, const std::string& kv_format) const override {
    return blocks_.attention_spec(std::max(attention_layers_, 1), kv_rows, kv_format);
  }

  std::optional<RecurrenceSpec> recurrence_spec() const override { return c_.delta; }

  void plan(Runtime& run, const PassInputs& pass) const override {
    run.attention.plan(blocks_.site_for(pass), pass.spans, run.device.stream());
  }

  // Every row is finished, since the draft head reads them all.
  void advance(Runtime& run, const PassInputs& pass) override {
    const Tensor x = blocks_.residual(pass.rows());
    blocks_.embed(run, tokens_.embedding, pass);
    run.ops.rms_norm(x, layers_[0].norm, c_.epsilon, blocks_.hidden(run, x.rows, layers_[0].input()));
    for (int i = 0; i < c_.layers; ++i) {
      const Layer& layer = layers_[i];
      const bool last = i + 1 == c_.layers;
      blocks_.finish(run, layer.delta ? delta_net(run, layer, x.rows) : attend(run, layer, pass),
                     layer.delta ? layer.delta->output : layer.attention.output, layer.mlp, x,
                     last ? final_norm_ : layers_[i + 1].norm,
                     last ? Operand(states_.slice_rows(1, x.rows))
                          : blocks_.hidden(run, x.rows, layers_[i + 1].input()));
    }
  }

  Tensor read_out(Runtime& run, const PassInputs& pass) override {
    const Tensor outputs = outputs_.top(static_cast<int>(pass.outputs.size()));
    run.device.copy_rows(states_.slice_rows(1, pass.rows()), pass.outputs, outputs, {});
    return outputs;
  }

  void replay(Runtime& run, int rows) override {
    for (const Layer& layer : layers_) {
      if (layer.delta) recur(run, layer, layer.delta->kept.top(rows));
    }
  }

  const Matrix& head() const override { return tokens_.head; }
  DraftHead* draft_head() override { return mtp_ ? static_cast<DraftHead*>(this) : nullptr; }

 private:
  Operand attend(Runtime& run, const Layer& layer, const PassInputs& pass) {
    const Tensor all = blocks_.store_qkv(run, layer.attention, layer.index, pass);
    void* slot = run.attention.run(blocks_.site_for(pass), layer.index, pass.spans, run.device.stream());
    const Operand attended = blocks_.mixed(run, blocks_.queries(slot, all.rows), layer.attention.output);
    run.device.gate(attended, all.slice_cols(all.cols - attended.cols, attended.cols), Gate::sigmoid);
    return attended;
  }

  Operand delta_net(Runtime& run, const Layer& layer, int rows) {
    const DeltaNet& delta = *layer.delta;
    const Tensor inputs = rows <= Recurrence::kFewRows ? delta.kept.top(rows).slice_cols(0, c_.delta_width())
                                                       : blocks_.projected(rows, delta.input);
    run.device.linears(blocks_.hidden(run, rows, delta.input), delta.input, inputs);
    const Operand mixed = blocks_.mixed(run, recur(run, layer, inputs), delta.output);
    run.ops.gated_norm(mixed, delta.norm, c_.epsilon, inputs.slice_cols(c_.delta.channels(), mixed.cols));
    return mixed;
  }

  Tensor recur(Runtime& run, const Layer& layer, Tensor inputs) {
    const int heads = c_.delta.value_heads;
    const int gates = c_.delta.channels() + c_.value_width();
    run.recurrence->run(layer.index, {layer.delta->taps, layer.delta->a_log, layer.delta->dt_bias},
                        inputs.slice_cols(0, c_.delta.channels()), inputs.slice_cols(gates, heads),
                        inputs.slice_cols(gates + heads, heads), mixed_.top(inputs.rows));
    return mixed_.top(inputs.rows);
  }

  Tensor previous_state(int row) const override { return states_.slice_rows(row, 1); }

  const Matrix& vocabulary() const override { return mtp_->head; }

  // The head has one layer, so its keys and values need no attention.
  void follow(Runtime& run, const PassInputs& pass) override {
    join(run, pass);
    blocks_.store_qkv(run, mtp_->layer.attention, mtp_->layer.index, pass);
  }

  Tensor draft(Runtime& run, const PassInputs& pass) override {
    const Tensor x = join(run, pass);
    const Layer& layer = mtp_->layer;
    blocks_.finish(run, attend(run, layer, pass), layer.attention.output, layer.mlp, x, mtp_->final_norm,
                   states_.top(x.rows));
    return states_.top(x.rows);
  }

  // Pairs each token with the final state before it, as the input of the head's layer.
  Tensor join(Runtime& run, const PassInputs& pass) {
    const Tensor x = blocks_.residual(pass.rows());
    const Tensor pairs = mtp_->pairs.top(x.rows);
    blocks_.embed(run, tokens_.embedding, pass);
    run.ops.rms_norm(x, mtp_->embedding_norm, c_.epsilon, pairs.slice_cols(0, x.cols));
    run.ops.rms_norm(states_.top(x.rows), mtp_->state_norm, c_.epsilon, pairs.slice_cols(x.cols, x.cols));
    run.device.linear(pairs, mtp_->join, x);
    run.ops.rms_norm(x, mtp_->layer.norm, c_.epsilon, blocks_.hidden(run, x.rows, mtp_->layer.input()));
    return x;
  }

  HybridConfig c_;
  std::string prefix_;
  TokenMatrices tokens_;
  std::vector<Layer> layers_;
  int attention_layers_ = 0;
  OwnedTensor final_norm_;
  std::optional<Mtp> mtp_;
  Blocks blocks_;
  OwnedTensor mixed_;
  OwnedTensor states_;  // the final state before the pass, then that of each row
  OwnedTensor outputs_;
};

}  // namespace

std::shared_ptr<const Architecture> read_qwen3_5(const Config& config) {
  return std::make_shared<Family<HybridConfig, Hybrid>>(
      HybridConfig(config, config.has("text_config") ? config.object("text_config") : config));
}

}  // namespace ratoon
