#pragma once

#include "models/blocks.h"
#include "models/gemma_config.h"

namespace ratoon {

// The layers of Gemma or Gemma 3, on rows that the caller has embedded. The norms before the blocks are the
// caller's too, since they may change with time.
class Gemma {
 public:
  enum class Result { final_states, keys_and_values };

  Gemma(Loader& load, const GemmaShape& shape, const std::string& name, int max_rows, Result result);

  // The modules of the norms that `advance` takes, in its order.
  const std::vector<std::string>& norm_names() const { return norm_names_; }
  // Those norms, where they are plain weights. They last as long as this does.
  std::vector<Modulation> fixed_norms(Loader& load);

  SiteSpec site(int kv_rows) const;
  // If there is a window, gives one of the spec's sites a twin for the local layers, over the same keys.
  void add_local_site(AttentionSpec& spec, const std::string& site) const;
  // Plans a site and any twin.
  void plan(Runtime& run, const std::string& site, std::span<const AttentionSpan> spans) const;

  Tensor residual(int rows) const { return residual_.top(rows); }
  Tensor final_states(int rows) const { return hidden_.top(rows); }
  // Into `out`, some rows of the residual, at Gemma's scale.
  void embed(Runtime& run, const Matrix& embedding, Indices tokens, Tensor out) const;
  // Works out the rotations for the passes that follow.
  void place(Runtime& run, const PassInputs& pass) const;
  // From `residual` to the result. Returns the final states, if those are it.
  Tensor advance(Runtime& run, const char* site, const PassInputs& pass,
                 std::span<const Modulation> norms) const;

 private:
  struct Layer {
    AttentionWeights attention;
    Stack gate_up;
    Matrix down;
    OwnedTensor after_attention, after_mlp;  // Gemma 3's norms
  };
  struct Rotation {
    Rotation(Loader& load, std::span<const float> values, int max_rows);
    OwnedTensor frequencies, angles;
  };

  bool has_window() const { return s_.gemma3 && s_.gemma3->window; }

  GemmaShape s_;
  Result result_;
  std::vector<Layer> layers_;
  std::vector<std::string> norm_names_;
  std::vector<OwnedTensor> norms_;
  Rotation global_;
  std::optional<Rotation> local_;
  OwnedTensor embedding_scale_;
  OwnedTensor residual_, hidden_, qkv_, gate_up_, gated_, hidden_codes_, gated_codes_;
};

}  // namespace ratoon
