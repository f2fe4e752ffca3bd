#include "policy/groot_weights.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <set>

#include "checkpoint/safetensors.h"
#include "core/convert.h"
#include "core/error.h"

namespace ratoon {
namespace {

using TensorShape = std::vector<std::int64_t>;

class GrootWeights final : public Weights {
 public:
  GrootWeights(TensorIndex index, int slot, GrootConfig& config) : index_(std::move(index)), slot_(slot) {
    // The embedding is tied to the head, and a file may keep either.
    const std::string head =
        config.is_n1_7() ? "backbone.model.lm_head.weight" : "backbone.model.language_model.lm_head.weight";
    embedding_ = fmt::format("{}.embed_tokens.weight", config.language_name());
    stored_embedding_ = !index_.has(embedding_) && index_.has(head) ? head : embedding_;
    measure_vision(config);
    measure_language(config);
    c_ = config;

    for (const FileTensor* tensor : index_.starting_with("")) unused_.insert(tensor->name);
    const auto spare = [&](const std::string& start) {
      return std::erase_if(unused_, [&](const std::string& name) { return name.starts_with(start); });
    };
    // These serve training, other tasks, or the layers after those whose features are taken.
    for (const std::string& start :
         {head, std::string("action_head.mask_token"), fmt::format("{}.head.", c_.vision_name())})
      spare(start);
    for (int i = c_.language.layers; spare(fmt::format("{}.layers.{}.", c_.language_name(), i)) > 0;) ++i;
  }

  bool has(const std::string& name) const override { return index_.has(stored_name(name)); }

  DType check(const std::string& name, const TensorShape& shape) const override {
    const FileTensor& tensor = index_.at(stored_name(name));
    tensor.check_shape(is_slotted(name) ? slotted_shape(name, shape, tensor) : shape);
    const std::lock_guard lock(mutex_);
    unused_.erase(tensor.name);
    const DType type = tensor.float_type();
    return is_slotted(name) ? DType::float32 : type;
  }

  OwnedTensor read(const std::string& name, const TensorShape& shape) const override {
    const FileTensor& tensor = index_.at(stored_name(name));
    if (!is_slotted(name)) return tensor.read(shape);
    const OwnedTensor all = tensor.read(slotted_shape(name, shape, tensor));
    // A slot has a row for each input, and a bias is one row either way.
    const bool is_matrix = shape.size() == 2;
    const std::size_t rows = is_matrix ? shape[0] : 1, cols = shape.back(),
                      inputs = all.rows / tensor.shape[0];
    const auto values = std::make_shared<std::vector<float>>(rows * cols);
    std::vector<float> outputs(all.cols);
    for (std::size_t input = 0; input < inputs; ++input) {
      convert(all.at(static_cast<std::int64_t>(slot_ * inputs + input)), all.type, outputs.data(),
              DType::float32, outputs.size());
      for (std::size_t i = 0; i < outputs.size(); ++i)
        (*values)[is_matrix ? i * cols + input : i] = outputs[i];
    }
    return {{values->data(), DType::float32, static_cast<int>(rows), static_cast<int>(cols)}, values};
  }

  void require_all_checked() const override {
    const std::lock_guard lock(mutex_);
    if (!unused_.empty())
      index_.at(*unused_.begin())
          .refuse("is no part of the GR00T that config.json describes, and would be lost");
  }

 private:
  static bool is_slotted(const std::string& name) {
    return name.starts_with("action_head.state_encoder.") ||
           name.starts_with("action_head.action_encoder.") || name.starts_with("action_head.action_decoder.");
  }

  std::string stored_name(const std::string& name) const {
    if (!is_slotted(name)) return name == embedding_ ? stored_embedding_ : name;
    return name.substr(0, name.rfind('.')) + (name.ends_with(".bias") ? ".b" : ".W");
  }

  // As it is stored: without padding, transposed, and for every embodiment.
  TensorShape slotted_shape(const std::string& name, TensorShape shape, const FileTensor& tensor) const {
    if (name == "action_head.state_encoder.layer1.weight") shape[1] = c_.state_width;
    if (name == "action_head.action_encoder.W1.weight") shape[1] = c_.action_width;
    if (name.starts_with("action_head.action_decoder.layer2.")) shape[0] = c_.action_width;
    if (tensor.shape.empty() || tensor.shape[0] <= slot_)
      tensor.refuse(fmt::format("has no slot {}, which embodiment_id.json gives this embodiment", slot_));
    shape.push_back(tensor.shape[0]);
    std::ranges::reverse(shape);
    return shape;
  }

  int length(const std::string& module, std::size_t axis, std::size_t axes = 2) const {
    return index_.at(stored_name(module + ".weight")).length(axis, axes);
  }

  void measure_vision(GrootConfig& c) const {
    const bool is_qwen = c.is_n1_7();
    const std::string name = c.vision_name(), layers = name + (is_qwen ? ".blocks." : ".encoder.layers.");
    const std::string table = name + (is_qwen ? ".pos_embed" : ".embeddings.position_embedding");
    EncoderShape& s = c.vision.encoder;
    c.vision.table_side = static_cast<int>(std::sqrt(length(table, 0)));
    s.width = length(table, 1);
    s.mlp_width = length(layers + (is_qwen ? "0.mlp.linear_fc1" : "0.mlp.fc1"), 0);
    for (s.layers = 0; !index_.starting_with(fmt::format("{}{}.", layers, s.layers)).empty();) ++s.layers;
    // A deeper Qwen3-VL gives DeepStack other layers.
    if (s.width % (8 * s.heads) != 0 || (is_qwen && (s.layers < 18 || s.layers > 24))) {
      index_.at(table + ".weight")
          .refuse(fmt::format("begins a vision tower of {} layers of {}, which is not this GR00T's", s.layers,
                              s.width));
    }
  }

  void measure_language(GrootConfig& c) const {
    const std::string name = c.language_name(), layer = name + ".layers.0.";
    Qwen3Shape& s = c.language;
    s.vocab = length(name + ".embed_tokens", 0);
    s.mlp_width = length(layer + "mlp.up_proj", 0);
    s.head_dim = length(layer + "self_attn.q_norm", 0, 1);
    s.heads = length(layer + "self_attn.q_proj", 0) / s.head_dim;
    s.kv_heads = length(layer + "self_attn.k_proj", 0) / s.head_dim;
  }

  TensorIndex index_;
  int slot_;
  GrootConfig c_;
  std::string embedding_, stored_embedding_;
  mutable std::mutex mutex_;
  mutable std::set<std::string> unused_;
};

}  // namespace

std::shared_ptr<const Weights> groot_weights(const std::filesystem::path& folder, int slot,
                                             GrootConfig& config) {
  return std::make_shared<GrootWeights>(index_safetensors(folder), slot, config);
}

}  // namespace ratoon
