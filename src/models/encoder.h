// The transformer layer of vision towers and diffusion heads: layer norms first, biases throughout, and GELU.
#pragma once

#include "models/encoder_shape.h"
#include "models/loader.h"
#include "models/model.h"

namespace ratoon {

struct LayerNorm {
  LayerNorm() = default;
  LayerNorm(Loader& load, const std::string& name, int width);

  operator Modulation() const { return {weight, bias}; }

  OwnedTensor weight, bias;
};

// A layer's modules. Without `k` and `v`, `q` makes all three. Without norms, each pass brings its own.
struct EncoderNames {
  const char *q, *k, *v, *output, *up, *down;
  const char *attention_norm = nullptr, *mlp_norm = nullptr;
};

inline constexpr EncoderNames kSiglipNames{"self_attn.q_proj",   "self_attn.k_proj", "self_attn.v_proj",
                                           "self_attn.out_proj", "mlp.fc1",          "mlp.fc2",
                                           "layer_norm1",        "layer_norm2"};

struct EncoderLayer {
  // With `key_inputs`, it attends to rows of that width from elsewhere.
  EncoderLayer(Loader& load, const EncoderShape& s, const EncoderNames& names, const std::string& layer,
               int key_inputs = 0);

  // The layers `name`.0 and so on.
  static std::vector<EncoderLayer> all(Loader& load, const EncoderShape& s, const EncoderNames& names,
                                       const std::string& name);

  bool crosses() const { return k.outputs > 0; }

  LayerNorm attention_norm, mlp_norm;
  Stack qkv;    // the queries alone, in a layer that crosses
  Matrix k, v;  // of such a layer
  Matrix output, up, down;
};

struct EncoderPass {
  const char* site = nullptr;
  int rows = 0;
  std::span<const AttentionSpan> spans;
  int slot = 0;   // the site's layer
  Tensor angles;  // if queries and keys are rotated
};

// A pass's activations, and a layer's steps on them. A step's result is a `delta`, which the next norm adds
// to the residual. It may be absent.
class EncoderBlocks {
 public:
  EncoderBlocks(Loader& load, const EncoderShape& shape, int max_rows);

  // No layer's keys are read again, so all take turns in one set of slots.
  SiteSpec site(int rows) const { return {1, s_.heads, s_.heads, s_.width / s_.heads, rows}; }

  Tensor residual(int rows) const { return residual_.top(rows); }
  Tensor hidden(int rows) const { return hidden_.top(rows); }

  // Into `hidden`, as `readers` take it.
  Operand add_and_norm(Runtime& run, int rows, Tensor delta, const Modulation& norm,
                       std::span<const Matrix> readers = {}) const;
  // For a layer that crosses, stores the keys and values of `rows`.
  void store_keys(Runtime& run, const EncoderLayer& layer, const EncoderPass& pass, Tensor rows) const;

  Tensor advance(Runtime& run, const EncoderLayer& layer, const EncoderPass& pass, Tensor delta) const {
    return advance(run, layer, pass, delta, layer.attention_norm, layer.mlp_norm);
  }
  Tensor advance(Runtime& run, const EncoderLayer& layer, const EncoderPass& pass, Tensor delta,
                 const Modulation& attention_norm, const Modulation& mlp_norm) const;

 private:
  Tensor slot(void* data, int rows) const { return {data, hidden_.type, rows, s_.width}; }

  EncoderShape s_;
  OwnedTensor residual_, hidden_, widened_, hidden_codes_, widened_codes_;
};

}  // namespace ratoon
