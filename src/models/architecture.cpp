#include "models/architecture.h"

#include "checkpoint/config.h"
#include "models/families.h"

namespace ratoon {

std::shared_ptr<const Architecture> read_architecture(const Config& config) {
  const std::string type = config.text("model_type");
  const bool hybrid = type == "qwen3_5" || type == "qwen3_5_text";
  const bool gemma = type == "gemma3" || type == "gemma3_text";
  if (type != "llama" && type != "qwen2" && type != "qwen3" && !hybrid && !gemma) {
    config.refuse("model_type", "must be a supported architecture: gemma3, llama, qwen2, qwen3 or qwen3_5");
  }
  if (const auto names = config.texts("architectures"); !names.empty() &&
                                                        !names[0].ends_with("ForCausalLM") &&
                                                        !names[0].ends_with("ForConditionalGeneration")) {
    config.refuse("architectures", "must name a language model with its output head (...ForCausalLM)");
  }
  if (gemma) return read_gemma3(config);
  return hybrid ? read_qwen3_5(config) : read_llama(config);
}

}  // namespace ratoon
