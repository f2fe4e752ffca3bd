#include "models/decoder_config.h"

#include "models/rotary.h"

namespace ratoon {

DecoderConfig::DecoderConfig(const Config& config, const Defaults& defaults)
    : vocab(config.size("vocab_size", defaults.vocab)),
      positions(config.size("max_position_embeddings", defaults.positions)),
      layers(config.size("num_hidden_layers", defaults.layers, 1 << 12)),
      width(config.size("hidden_size", defaults.width)),
      mlp_width(config.size("intermediate_size", defaults.mlp_width)),
      heads(config.size("num_attention_heads", defaults.heads, 1 << 10)),
      kv_heads(config.size("num_key_value_heads", defaults.kv_heads.value_or(heads))),
      head_dim(config.size("head_dim", defaults.head_dim > 0 ? defaults.head_dim : width / heads)),
      epsilon(static_cast<float>(config.number("rms_norm_eps", 1e-6))),
      tied_head(config.flag("tie_word_embeddings", defaults.tied_head)) {
  if (heads % kv_heads != 0) config.refuse("num_key_value_heads", "must divide num_attention_heads");
  if (head_dim < 8 || head_dim > 256 || head_dim % 8 != 0) {
    config.refuse(config.has("head_dim") ? "head_dim" : "hidden_size",
                  "must give each head a multiple of 8 elements, from 8 to 256");
  }
  if (defaults.gelu) {
    if (config.text("hidden_activation", "gelu_pytorch_tanh") != "gelu_pytorch_tanh")
      config.refuse("hidden_activation", "must be gelu_pytorch_tanh");
  } else if (const std::string activation = config.text("hidden_act", "silu");
             activation != "silu" && activation != "swish") {
    config.refuse("hidden_act", "must be silu");
  }
  if (config.flag("use_sliding_window", false)) config.refuse("use_sliding_window", "must be false");
  frequencies = rotary_frequencies(config, head_dim, defaults.rotary_share);
}

}  // namespace ratoon
