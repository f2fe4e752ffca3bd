#pragma once

#include "models/loader.h"
#include "models/model.h"
#include "models/pi_config.h"

namespace ratoon {

// Gemma's layers, on rows that the caller has embedded. The norms are the caller's too, since they may change
// with time.
class Gemma {
 public:
  enum class Result { final_states, keys_and_values };

  Gemma(Loader& load, const GemmaShape& shape, const std::string& name, int max_rows, Result result);

  // The modules of the norms that `advance` takes, in its order.
  const std::vector<std::string>& norm_names() const { return norm_names_; }
  SiteSpec site(int kv_rows) const;

  Tensor residual(int rows) const { return residual_.top(rows); }
  Tensor final_states(int rows) const { return hidden_.top(rows); }
  // Works out the rotations for the passes that follow.
  void place(Runtime& run, const PassInputs& pass) const;
  // From `residual` to the result. Returns the final states, if those are it.
  Tensor advance(Runtime& run, const char* site, const PassInputs& pass,
                 std::span<const Modulation> norms) const;

 private:
  struct Layer {
    Stack qkv, gate_up;
    Matrix output, down;
  };

  GemmaShape s_;
  Result result_;
  std::vector<Layer> layers_;
  std::vector<std::string> norm_names_;
  OwnedTensor frequencies_, angles_, residual_, hidden_, qkv_, gate_up_, gated_;
};

}  // namespace ratoon
