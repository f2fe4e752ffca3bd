#include "checkpoint/seeded.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "core/convert.h"

namespace ratoon {
namespace {

float neutral_value(const std::string& vector) {
  // A slow decay, so that a recurrent state matters for many tokens.
  if (vector.ends_with("A_log")) return -4;
  // A hybrid's norms add one to their weights, all but DeltaNet's.
  const bool hybrid = vector.starts_with("model.language_model.") || vector.starts_with("mtp.");
  return vector.ends_with("bias") || (hybrid && !vector.ends_with("linear_attn.norm.weight")) ? 0 : 1;
}

class SeededWeights final : public Weights {
 public:
  SeededWeights(DType type, unsigned seed) : type_(type), seed_(seed), normals_(1 << 18) {
    std::mt19937 random(seed);
    std::normal_distribution<float> normal;
    std::ranges::generate(normals_, [&] { return normal(random); });
  }

  bool has(const std::string& name) const override {
    return name == "mtp.fc.weight" || name == "model.language_model.norm.weight";
  }

  DType check(const std::string& /*name*/, const std::vector<std::int64_t>& /*shape*/) const override {
    return type_;
  }

  // Drawing a billion normals takes half a minute, so rows are cut from one pool at random places.
  OwnedTensor read(const std::string& name, const std::vector<std::int64_t>& shape) const override {
    const int cols = static_cast<int>(shape.back());
    int rows = 1;
    for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) rows *= static_cast<int>(shape[axis]);
    const bool is_matrix = shape.size() > 1;
    const float deviation = is_matrix ? 1 / std::sqrt(static_cast<float>(cols)) : 0.1F;
    const float mean = is_matrix ? 0 : neutral_value(name);

    std::vector<float> scaled(normals_.size() + cols);
    for (std::size_t i = 0; i < scaled.size(); ++i)
      scaled[i] = mean + deviation * normals_[i % normals_.size()];
    std::vector<std::byte> pool(scaled.size() * size_of(type_));
    convert(scaled.data(), DType::float32, pool.data(), type_, scaled.size());

    OwnedTensor tensor{{nullptr, type_, rows, cols}, {}};
    tensor.memory = buffer(tensor.bytes());
    tensor.data = tensor.memory.get();
    std::mt19937_64 random(std::hash<std::string>()(name) + seed_);
    for (int row = 0; row < rows; ++row) {
      std::memcpy(tensor.at(row), &pool[random() % normals_.size() * size_of(type_)], tensor.row_bytes());
    }
    return tensor;
  }

 private:
  // Fresh pages cost more than filling them, so layers take turns in one buffer.
  Buffer buffer(std::size_t bytes) const {
    constexpr std::size_t kShared = 256 << 20;
    const auto allocate = [](std::size_t size) {
      return Buffer(operator new(size), [](void* memory) { operator delete(memory); });
    };
    if (bytes > kShared || bytes < kShared / 16 || spare_.use_count() > 1) return allocate(bytes);
    if (!spare_) spare_ = allocate(kShared);
    return spare_;
  }

  mutable Buffer spare_;
  DType type_;
  unsigned seed_;
  std::vector<float> normals_;
};

}  // namespace

std::unique_ptr<Weights> seeded_weights(DType type, unsigned seed) {
  return std::make_unique<SeededWeights>(type, seed);
}

}  // namespace ratoon
