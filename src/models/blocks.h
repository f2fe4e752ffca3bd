// The parts that decoders share.
#pragma once

#include "models/decoder_config.h"
#include "models/loader.h"
#include "models/model.h"

namespace ratoon {

struct AttentionWeights {
  Stack qkv;  // a model may stack more after the values
  Matrix output;
  OwnedTensor q_norm, k_norm;  // none, or both
};

struct MlpWeights {
  MlpWeights(Loader& load, const DecoderConfig& c, const std::string& layer, bool bias = false);

  OwnedTensor norm;
  Stack gate_up;
  Matrix down;
};

// What sets Llama's layer and those of the dense Qwens apart.
struct DenseKind {
  bool qkv_bias = false, output_bias = false, mlp_bias = false, head_norms = false;
};

struct DenseLayer {
  DenseLayer(Loader& load, const DecoderConfig& c, const DenseKind& kind, const std::string& name);

  OwnedTensor norm;
  AttentionWeights attention;
  MlpWeights mlp;
};

struct TokenMatrices {
  // A stored head that differs from the embedding is read, even where the two may be tied.
  TokenMatrices(Loader& load, int vocab, int width, bool may_be_tied, const std::string& embedding_module,
                const std::string& head_name = "lm_head");

  Loader::Part head_module;
  Matrix embedding, head;
};

// Causal attention has two sites of this shape over the same keys and values. The one for up to `few_rows`
// splits long sequences, which fills a GPU but costs a launch for each layer.
AttentionSpec causal_sites(SiteSpec site, const std::string& kv_format, int few_rows);
inline const char* causal_site(const PassInputs& pass, int few_rows) {
  return pass.rows() <= few_rows ? "few" : "self";
}

// From rows that start with Q, K and V to a layer's slots, through any norms of the heads and the rotation.
void store_heads(Runtime& run, Tensor qkv, const AttentionWeights& weights, float epsilon, Tensor angles,
                 std::string_view site_name, int layer, Indices kv_rows);

// A pass's activations, and the steps of a layer on them.
class Blocks {
 public:
  // `widest` is the most outputs of a product that reads the hidden state, the MLP's aside.
  Blocks(Loader& load, const DecoderConfig& config, const ModelPlan& plan, int widest, int few_rows);

  AttentionSpec attention_spec(int layers, int kv_rows, const std::string& kv_format) const;
  const char* site_for(const PassInputs& pass) const { return causal_site(pass, few_rows_); }

  Tensor residual(int rows) const { return residual_.top(rows); }
  // The normalised state that a block reads, and then the block's output.
  Tensor hidden(int rows) const { return hidden_.top(rows); }
  // The same, and a mixer's result, as these matrices read them.
  Operand hidden(Runtime& run, int rows, const Stack& readers) const {
    return run.ops.operand(hidden(rows), readers, hidden_codes_.data);
  }
  Operand mixed(Runtime& run, Tensor values, const Matrix& reader) const {
    return run.ops.operand(values, {&reader, 1}, mixed_codes_.data);
  }
  // The pass's rotations, for a model that works them out itself.
  Tensor angles(int rows) const { return angles_.top(rows); }
  // Room for the product of `hidden` with a stack.
  Tensor projected(int rows, const Stack& stack) const;
  Tensor queries(void* slot, int rows) const { return {slot, hidden_.type, rows, c_.q_width()}; }

  // Fills `residual`, and works out the pass's rotations.
  void embed(Runtime& run, const Matrix& embedding, const PassInputs& pass);
  // From `hidden` to a layer's slots. Returns the whole product.
  Tensor store_qkv(Runtime& run, const AttentionWeights& weights, int layer, const PassInputs& pass) const;
  // The rest of a layer, from its mixer's result: adds its projection and the MLP to `x`, and leaves the
  // next normalised state in `out`.
  void finish(Runtime& run, Operand mixed, const Matrix& output, const MlpWeights& mlp, Tensor x,
              Tensor next_norm, Operand out) const;

 private:
  DecoderConfig c_;
  int max_rows_, few_rows_;
  OwnedTensor frequencies_, angles_, residual_, hidden_, projected_, gate_up_, gated_, hidden_codes_,
      mixed_codes_;
};

}  // namespace ratoon
