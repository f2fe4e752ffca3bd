#pragma once

#include "models/encoder.h"
#include "models/groot_backbone.h"

namespace ratoon {

// Those of Diffusers' transformer block.
inline constexpr EncoderNames kDitNames{"attn1.to_q",     "attn1.to_k",    "attn1.to_v",
                                        "attn1.to_out.0", "ff.net.0.proj", "ff.net.2"};

// From 0, which is noise, up toward `time_buckets`.
inline int groot_time(const GrootConfig& c, int step) {
  return static_cast<int>(1.0 * step / c.steps * c.time_buckets);
}

// GR00T's diffusion transformer, on a row for the state and one for each action. Its odd blocks attend to
// those rows, and its even ones to the turn: some to the text, and the rest to the images.
class GrootDit {
 public:
  GrootDit(Loader& load, const GrootConfig& config);
  GrootDit(const GrootDit&) = delete;  // its passes view its spans
  GrootDit& operator=(const GrootDit&) = delete;

  void add_sites(AttentionSpec& spec) const;
  void prepare(Runtime& run, const TurnRows& turn);
  // Stores the keys and values that every step attends to.
  void read_turn(Runtime& run, Tensor features) const;

  Tensor residual() const { return blocks_.residual(rows_); }
  // From `residual` and `delta` to a row of `out` for each action.
  void advance(Runtime& run, int step, Tensor delta, Tensor out) const;

 private:
  void tabulate_time(Loader& load);
  bool reads_text(int block) const { return block % (2 * c_.text_every) == 0; }

  GrootConfig c_;
  int rows_;
  std::vector<EncoderLayer> layers_;
  EncoderBlocks blocks_;
  Matrix projection_;
  OwnedTensor ones_;
  std::vector<OwnedTensor> modulations_;  // of each block and the output: each step's weight, then its bias

  TurnRows turn_;
  AttentionSpan self_, text_, images_;
  std::vector<EncoderPass> passes_;  // by block
  int text_blocks_ = 0, image_blocks_ = 0;
};

}  // namespace ratoon
