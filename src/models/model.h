#pragma once

#include <span>

#include "device/ops.h"

namespace ratoon {

// The most that one pass may hold.
struct PassLimits {
  int rows = 0;
  int outputs = 0;
};

// A pass as a model sees it: spans packed end to end, then padding.
struct PassInputs {
  Indices tokens;
  Indices positions;
  Indices kv_rows;  // negative for padding
  std::span<const AttentionSpan> spans;

  Indices outputs;                              // the rows whose final state is wanted
  std::span<const AttentionSpan> output_spans;  // the same, as queries packed end to end
};

// A language model on a device. It holds the weights and a pass's activations; its keys and values are in
// the slots of the backend that it is handed, which was made for its attention_spec.
class Model {
 public:
  virtual ~Model() = default;

  virtual AttentionSpec attention_spec(int kv_rows) const = 0;

  // Tells the backend about a pass, before `advance` and `read_out`.
  virtual void plan(AttentionBackend& attention, const PassInputs& pass, Stream stream) const = 0;

  // Stores every row's keys and values. What it launches depends on the number of rows alone, so one graph
  // serves all passes of a size.
  virtual void advance(Ops& ops, AttentionBackend& attention, const PassInputs& pass) = 0;

  // Finishes the rows that are outputs, and returns their final states, which `head` turns into logits.
  virtual Tensor read_out(Ops& ops, AttentionBackend& attention, const PassInputs& pass) = 0;

  virtual const Matrix& head() const = 0;
};

}  // namespace ratoon
