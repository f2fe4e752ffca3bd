#include "checkpoint/mtp_overlay.h"

#include <algorithm>
#include <utility>

#include "checkpoint/safetensors.h"
#include "core/error.h"

namespace ratoon {
namespace {

namespace fs = std::filesystem;
using Shape = std::vector<std::int64_t>;

class Overlay final : public Weights {
 public:
  Overlay(std::unique_ptr<Weights> upper, std::unique_ptr<Weights> lower)
      : upper_(std::move(upper)), lower_(std::move(lower)) {}

  bool has(const std::string& name) const override { return owner(name).has(name); }
  DType check(const std::string& name, const Shape& shape) const override {
    return owner(name).check(name, shape);
  }
  OwnedTensor read(const std::string& name, const Shape& shape) const override {
    return owner(name).read(name, shape);
  }

  bool has_matrix(const std::string& module) const override {
    return matrix_owner(module).has_matrix(module);
  }
  WeightFormat check_matrix(const std::string& module, int outputs, int inputs) const override {
    return matrix_owner(module).check_matrix(module, outputs, inputs);
  }
  HostMatrix read_matrix(const std::string& module, int outputs, int inputs) const override {
    return matrix_owner(module).read_matrix(module, outputs, inputs);
  }

 private:
  const Weights& owner(const std::string& name) const { return upper_->has(name) ? *upper_ : *lower_; }
  // Codes and their scales come from one side.
  const Weights& matrix_owner(const std::string& module) const {
    return upper_->has_matrix(module) ? *upper_ : *lower_;
  }

  std::unique_ptr<Weights> upper_;
  std::unique_ptr<Weights> lower_;
};

std::vector<fs::path> files_at(const fs::path& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return {path};
  std::vector<fs::path> files;
  for (const auto& entry : fs::directory_iterator(path, error)) {
    // macOS leaves a hidden "._NAME" beside each file that it copies.
    const bool hidden = entry.path().filename().string().starts_with('.');
    if (entry.path().extension() == ".safetensors" && !hidden) files.push_back(entry.path());
  }
  if (error) fail("{}: cannot be read as a folder: {}", path.string(), error.message());
  std::ranges::sort(files);
  return files;
}

}  // namespace

std::unique_ptr<Weights> open_mtp_head(const fs::path& path) {
  if (auto head = open_tensors(files_at(path), "mtp.")) return head;
  fail(R"({}: has no tensors named "mtp.*"; --mtp takes a safetensors file or a folder with an MTP head)",
       path.string());
}

std::unique_ptr<Weights> overlay(std::unique_ptr<Weights> upper, std::unique_ptr<Weights> lower) {
  return std::make_unique<Overlay>(std::move(upper), std::move(lower));
}

}  // namespace ratoon
