#pragma once

#include "models/flow_model.h"
#include "models/gemma.h"
#include "models/siglip.h"

namespace ratoon {

// From 1, which is noise, down toward 0.
inline float flow_time(int step, int steps) { return static_cast<float>(1 - 1.0 * step / steps); }

// Pi0, Pi0.5 and the shape of Pi0.6. SigLIP and Gemma read the views and the prompt once. An expert then
// turns noise into actions, step by step, attending to that prefix's keys and values where they lie.
class Pi final : public FlowModel {
 public:
  Pi(const PiConfig& config, Loader& load);

  AttentionSpec attention_spec() const override;
  int layers_run() const override {
    return c_.vision.layers + c_.language.layers + c_.steps * c_.expert.layers;
  }
  void for_each_shape(const Device& device, const OnShape& visit) const override;

  int prepare(Runtime& run, const PolicyInput& input, const FlowPath& path) override;
  void infer(Runtime& run) const override;

  Tensor chunk() const override { return x_; }
  std::map<std::string, std::vector<Tensor>> stages(Runtime& run) const override;

 private:
  Tensor velocity(int step) const { return velocities_.slice_rows(step * c_.chunk_length, c_.chunk_length); }
  void tabulate_time(Loader& load);
  void read_prefix(Runtime& run) const;
  void embed_suffix(Runtime& run, int step) const;

  PiConfig c_;
  int max_prefix_;
  int state_rows_;
  Matrix embedding_, projector_, action_in_, action_out_;
  Matrix state_in_, action_time_in_, action_time_out_;  // Pi0's
  Siglip vision_;
  Gemma language_, expert_;
  std::vector<OwnedTensor> kept_;  // what the norms view
  std::vector<Modulation> language_norms_;
  std::vector<std::vector<Modulation>> expert_norms_;  // by step
  OwnedTensor projector_norm_;                         // Gemma 3's
  OwnedTensor action_time_, mixed_, state_, x_, rounded_x_, target_, pulls_, velocities_, integers_;

  int image_rows_ = 0;
  std::vector<AttentionSpan> prefix_spans_, expert_spans_;
  PassInputs prefix_, suffix_;
};

}  // namespace ratoon
