#include "models/architecture.h"

#include "checkpoint/config.h"
#include "models/llama.h"

namespace ratoon {

std::shared_ptr<const Architecture> read_architecture(const Config& config) {
  const std::string type = config.text("model_type");
  if (type != "llama" && type != "qwen2" && type != "qwen3") {
    config.refuse("model_type", "must be a supported architecture: llama, qwen2 or qwen3");
  }
  if (const auto name = config.first_text("architectures"); name && !name->ends_with("ForCausalLM")) {
    config.refuse("architectures", "must name a language model with its output head (...ForCausalLM)");
  }
  if (config.has("quantization_config")) {
    config.refuse("quantization_config",
                  "must be absent, since weights must be bfloat16, float16 or float32");
  }
  return std::make_shared<LlamaConfig>(config);
}

}  // namespace ratoon
