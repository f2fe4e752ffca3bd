#pragma once

#include <memory>

#include "ratoon/dtype.h"

namespace ratoon {

class Config;
class Loader;
class Model;
struct ModelPlan;

// What a config.json describes: a model without its weights.
class Architecture {
 public:
  virtual ~Architecture() = default;

  virtual int vocab_size() const = 0;
  virtual int max_positions() const = 0;
  // How many rows must fit in one pass, if a prefix sees all of itself.
  virtual int whole_rows() const { return 0; }
  // The type of its activations on a GPU, unless another is asked for.
  virtual DType half_type() const = 0;
  virtual std::unique_ptr<Model> load(Loader& loader, const ModelPlan& plan) const = 0;
};

// Throws InputError for an architecture or a setting that Ratoon does not compute.
std::shared_ptr<const Architecture> read_architecture(const Config& config);

}  // namespace ratoon
