#pragma once

#include "models/blocks.h"
#include "models/vision_tower.h"

namespace ratoon {

// Where a turn lies: all of its images, their padding, all of its text, and the padding of that.
struct TurnRows {
  RowRun images, text;  // without padding
  int all = 0;

  Tensor padded_images(const Tensor& rows) const { return rows.top(text.first); }
  Tensor padded_text(const Tensor& rows) const { return rows.slice_rows(text.first, all - text.first); }
};

// GR00T's vision-language model: a vision tower, and the first layers of Qwen3 on one chat turn. Only its
// keys are in the turn's order, so that whatever treats images and text apart has whole rows of either.
class GrootBackbone {
 public:
  GrootBackbone(Loader& load, const GrootConfig& config);

  void add_sites(AttentionSpec& spec) const;
  TurnRows prepare(Runtime& run, const PolicyInput& input);
  void read(Runtime& run) const;
  // N1.7 takes them before the final norm.
  Tensor features() const { return c_.is_n1_7() ? blocks_.residual(rows_.all) : blocks_.hidden(rows_.all); }

 private:
  void lay_out(Runtime& run, const PolicyInput& input);

  GrootConfig c_;
  DecoderConfig qwen_;
  Matrix embedding_;
  std::unique_ptr<VisionTower> vision_;
  std::vector<DenseLayer> layers_;
  OwnedTensor final_norm_;
  Blocks blocks_;
  OwnedTensor tokens_, kv_rows_;

  TurnRows rows_;
  std::vector<ViewPlace> places_;  // that were laid out
  std::vector<AttentionSpan> spans_;
};

}  // namespace ratoon
