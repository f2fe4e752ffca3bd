#pragma once

#include <span>
#include <vector>

#include "engine/pass.h"
#include "models/loader.h"

namespace ratoon {

// The device is sound, and other inputs may give finite logits.
class LogitError : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

// Turns final states into what is asked of their logits, in bounded scratch memory.
class LogitReader {
 public:
  LogitReader(Device& device, Loader& loader, const Matrix& head);

  std::vector<PickValue> read(Tensor states, std::span<const Pick> picks, double temperature);

  std::vector<Drawn> draw(Tensor states, std::span<const Draw> draws);
  // For one state, and a draw at output 0.
  Token draw(Tensor state, const Draw& one) { return draw(state, {&one, 1})[0].token; }

  // Guesses stay on the device, so that nothing waits for them. Each has the place of a row of the coming
  // pass. One whose logits are not finite is token 0.
  void guess(Tensor state, const Matrix& head, const Draw& draw, int row);
  Indices guesses(RowRun rows) const;

  std::vector<float> vocabulary(Tensor state);
  // Puts a state from the host where those can read it.
  Tensor restore(std::span<const std::byte> state);

  [[noreturn]] void fail_not_finite() const;

 private:
  std::vector<float> picked_logits(Tensor states, std::span<const Pick> picks);
  void draw_batch(Tensor states, std::span<const Draw> draws, std::span<Drawn> drawn);
  void sample(Tensor logits, std::span<const Draw> draws, Token fallback, Token* to);
  struct Drawing;
  Drawing* drawing() const { return static_cast<Drawing*>(drawing_.data); }
  void penalise(Tensor logits, std::span<const Draw> draws);
  // `states` has room for padding after it.
  Tensor project(Tensor states);

  Device& device_;
  Matrix head_;
  OwnedTensor lists_;  // holds ints, penalties or draws
  OwnedTensor masks_;  // holds bits
  OwnedTensor results_;
  OwnedTensor drawing_;  // a Drawing, then the state of each Verdict
  OwnedTensor states_, logits_;
};

}  // namespace ratoon
