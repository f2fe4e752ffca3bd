#include "models/llama.h"
#include "models/rotary.h"

namespace ratoon {

// Fallbacks are those of Transformers, which leaves a field out of some files when it has its default.
LlamaConfig::LlamaConfig(const Config& config) {
  const std::string type = config.text("model_type");
  vocab = config.size("vocab_size");
  positions = config.size("max_position_embeddings", type == "llama" ? 2048 : 32768);
  layers = config.size("num_hidden_layers", {}, 1 << 12);
  width = config.size("hidden_size");
  mlp_width = config.size("intermediate_size");
  heads = config.size("num_attention_heads", {}, 1 << 10);
  kv_heads = config.size("num_key_value_heads", heads);
  head_dim = config.size("head_dim", type == "qwen3" ? 128 : width / heads);
  epsilon = static_cast<float>(config.number("rms_norm_eps", 1e-6));
  tied_head = config.flag("tie_word_embeddings", false);
  output_bias = type != "qwen2" && config.flag("attention_bias", false);
  qkv_bias = type == "qwen2" || output_bias;
  mlp_bias = type == "llama" && config.flag("mlp_bias", false);
  head_norms = type == "qwen3";

  if (heads % kv_heads != 0) config.refuse("num_key_value_heads", "must divide num_attention_heads");
  if (head_dim < 8 || head_dim > 256 || head_dim % 8 != 0) {
    config.refuse(config.has("head_dim") ? "head_dim" : "hidden_size",
                  "must give each head a multiple of 8 elements, from 8 to 256");
  }
  if (const std::string activation = config.text("hidden_act", "silu");
      activation != "silu" && activation != "swish") {
    config.refuse("hidden_act", "must be silu");
  }
  if (config.flag("use_sliding_window", false)) config.refuse("use_sliding_window", "must be false");
  frequencies = rotary_frequencies(config, head_dim);
}

}  // namespace ratoon
