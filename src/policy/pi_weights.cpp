#include "policy/pi_weights.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/config.h"
#include "core/convert.h"
#include "core/error.h"

namespace ratoon {
namespace {

using TensorShape = std::vector<std::int64_t>;

std::vector<float> floats_of(const FileTensor& tensor) {
  const OwnedTensor stored = tensor.read(tensor.shape);
  std::vector<float> values(stored.bytes() / size_of(stored.type));
  convert(stored.data, stored.type, values.data(), DType::float32, values.size());
  return values;
}

// Each of these makes an adapter more than W + scale * B A, or changes W before training.
void check_plain_lora(const Config& config) {
  if (config.text("peft_type") != "LORA") config.refuse("peft_type", "must be LORA");
  for (const std::string& key : config.keys()) {
    const bool is_variant = key.ends_with("_config") || (key.starts_with("use_") && key != "use_rslora") ||
                            key == "alpha_pattern" || key == "fan_in_fan_out" || key == "lora_bias" ||
                            key == "layer_replication" || key == "alora_invocation_tokens" ||
                            key == "target_parameters" || key == "trainable_token_indices";
    if (is_variant && config.is_set(key))
      config.refuse(key, "must be unset, or the adapter merged with PEFT");
  }
  const std::string start = "init_lora_weights";
  if (config.is_text(start) && config.text(start) != "gaussian" && config.text(start) != "orthogonal")
    config.refuse(start, "must leave the base weights alone, or the adapter be merged with PEFT");
}

class PiWeights final : public Weights {
 public:
  explicit PiWeights(PiTensors tensors) : tensors_(std::move(tensors)) {}

  void adapt(const PolicyFolder& adapter) {
    const auto required = [&](const char* file) {
      const auto path = adapter.find(file);
      if (!path) fail("{}: has no {}, so it is not a PEFT adapter in safetensors", adapter.name(), file);
      return *path;
    };
    const Config config = Config::read(required("adapter_config.json"));
    check_plain_lora(config);
    alpha_ = config.number("lora_alpha");
    if (!config.is_set("rank_pattern")) rank_ = config.size("r");
    is_rank_stabilised_ = config.flag("use_rslora", false);

    const std::filesystem::path file = required("adapter_model.safetensors");
    TensorIndex index(file);
    index.add(file, {});
    if (index.empty()) fail("{}: has no tensors", file.string());
    tensors_.untie_head();
    for (const FileTensor* tensor : index.starting_with("")) take(*tensor, index);
  }

  bool has(const std::string& name) const override { return tensors_.by_name.contains(name); }

  DType check(const std::string& name, const TensorShape& shape) const override {
    const FileTensor& tensor = tensors_.at(name);
    const DType type = tensor.float_type();
    tensor.check_shape(shape, tensors_.gemma3 ? "config.json implies" : "its first layers imply");
    return factors_.contains(name) ? DType::float32 : type;
  }

  OwnedTensor read(const std::string& name, const TensorShape& shape) const override {
    check(name, shape);
    if (!factors_.contains(name)) return tensors_.at(name).read(shape);

    const auto merged = std::make_shared<std::vector<float>>(floats_of(tensors_.at(name)));
    const std::vector<float> a = floats_of(factors_.at(name).first), b = floats_of(factors_.at(name).second);
    const std::size_t inputs = shape[1], rank = a.size() / inputs;
    const double scale = alpha_ / (is_rank_stabilised_ ? std::sqrt(rank) : static_cast<double>(rank));
    for (std::size_t i = 0; i < b.size(); ++i) {
      const auto share = static_cast<float>(scale * b[i]);
      float* row = &(*merged)[i / rank * inputs];
      const float* direction = &a[i % rank * inputs];
      for (std::size_t j = 0; j < inputs; ++j) row[j] += share * direction[j];
    }
    return {{merged->data(), DType::float32, static_cast<int>(shape[0]), static_cast<int>(inputs)}, merged};
  }

 private:
  void take(const FileTensor& tensor, const TensorIndex& index) {
    constexpr std::string_view kWrapper = "base_model.model.", kFirst = ".lora_A.weight",
                               kSecond = ".lora_B.weight", kWrapped = ".base_layer";
    std::string stored = tensor.name.substr(tensor.name.starts_with(kWrapper) ? kWrapper.size() : 0);
    const bool is_factor = stored.ends_with(kFirst) || stored.ends_with(kSecond);
    if (is_factor) stored.replace(stored.size() - kFirst.size(), kFirst.size(), ".weight");
    if (const std::size_t at = stored.find(kWrapped); at != std::string::npos)
      stored.erase(at, kWrapped.size());
    const auto name = tensors_.name_of(stored);
    if (!name) return;
    if (!has(*name)) tensor.refuse("fits nothing in the base model, and would be lost");

    const TensorShape shape = tensors_.at(*name).shape;
    if (!is_factor) {
      tensor.check_shape(shape, "the base model has");
      tensors_.by_name.at(*name) = tensor;
      return;
    }
    const std::string module = tensor.name.substr(0, tensor.name.size() - kFirst.size());
    const FileTensor& a = index.at(module + std::string(kFirst));
    const FileTensor& b = index.at(module + std::string(kSecond));
    if (shape.size() != 2 || a.shape.size() != 2 || a.shape[0] < 1)
      a.refuse("must be a matrix, on a linear layer");
    a.check_shape({rank_.value_or(a.shape[0]), shape[1]}, "r and the base model imply");
    b.check_shape({shape[0], a.shape[0]}, "the base model implies");
    factors_.emplace(*name, std::pair(a, b));
  }

  PiTensors tensors_;
  std::map<std::string, std::pair<FileTensor, FileTensor>>
      factors_;  // A and B, by the weight that they add to
  double alpha_ = 0;
  std::optional<std::int64_t> rank_;  // unless each module has its own
  bool is_rank_stabilised_ = false;
};

}  // namespace

std::unique_ptr<Weights> pi_weights(PiTensors tensors, const PolicyFolder* adapter) {
  auto weights = std::make_unique<PiWeights>(std::move(tensors));
  if (adapter != nullptr) weights->adapt(*adapter);
  return weights;
}

}  // namespace ratoon
