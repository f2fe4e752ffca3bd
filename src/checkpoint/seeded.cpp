#include "checkpoint/seeded.h"

#include <cmath>
#include <mutex>
#include <random>

#include "core/convert.h"

namespace ratoon {
namespace {

float neutral_value(const std::string& vector) {
  // A slow decay, so that a recurrent state matters for many tokens.
  if (vector.ends_with("A_log")) return -4;
  // Gemma's norms add one to their weights.
  if (vector.starts_with("language.") || vector.starts_with("expert.")) return 0;
  // So do a hybrid's, all but DeltaNet's.
  const bool hybrid = vector.starts_with("model.language_model.") || vector.starts_with("mtp.");
  return vector.ends_with("bias") || (hybrid && !vector.ends_with("linear_attn.norm.weight")) ? 0 : 1;
}

class SeededWeights final : public Weights {
 public:
  SeededWeights(DType type, unsigned seed) : type_(type), seed_(seed), random_(seed) {}

  bool has(const std::string& name) const override {
    return name == "mtp.fc.weight" || name == "model.language_model.norm.weight";
  }

  DType check(const std::string& /*name*/, const std::vector<std::int64_t>& /*shape*/) const override {
    return type_;
  }

  // Drawing a billion normals takes half a minute, so a tensor is a window on one stream of them, and its
  // rows overlap. Shifted copies of white noise are as good as independent.
  OwnedTensor read(const std::string& name, const std::vector<std::int64_t>& shape) const override {
    constexpr int kShift = 8;
    const int cols = static_cast<int>(shape.back());
    int rows = 1;
    for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) rows *= static_cast<int>(shape[axis]);
    const bool is_matrix = shape.size() > 1;
    const float deviation = is_matrix ? 1 / std::sqrt(static_cast<float>(cols)) : 0.1F;
    const float mean = is_matrix ? 0 : neutral_value(name);

    // Only matrices are read row by row.
    const int stride = shape.size() == 2 ? kShift : cols;
    std::vector<float> values = normals((std::hash<std::string>()(name) + seed_) % (1 << 18),
                                        std::size_t{1} * (rows - 1) * stride + cols);
    for (float& value : values) value = mean + deviation * value;
    const Buffer memory(operator new(values.size() * size_of(type_)),
                        [](void* bytes) { operator delete(bytes); });
    convert(values.data(), DType::float32, memory.get(), type_, values.size());
    return {{memory.get(), type_, rows, cols, stride}, memory};
  }

 private:
  std::vector<float> normals(std::size_t first, std::size_t count) const {
    const std::lock_guard lock(mutex_);
    while (stream_.size() < first + count) stream_.push_back(normal_(random_));
    return {&stream_[first], &stream_[first] + count};
  }

  DType type_;
  unsigned seed_;
  mutable std::mutex mutex_;
  mutable std::mt19937 random_;
  mutable std::normal_distribution<float> normal_;
  mutable std::vector<float> stream_;
};

}  // namespace

std::unique_ptr<Weights> seeded_weights(DType type, unsigned seed) {
  return std::make_unique<SeededWeights>(type, seed);
}

}  // namespace ratoon
