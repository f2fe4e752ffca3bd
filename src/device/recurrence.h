#pragma once

#include <span>

#include "core/tensor.h"

namespace ratoon {

// The Gated DeltaNet layers of a model.
struct RecurrenceSpec {
  int layers = 0;
  int key_heads = 0;
  int value_heads = 0;  // a multiple of key_heads; value head h reads key head h / (value_heads / key_heads)
  int key_dim = 0;      // a multiple of 8, up to 128
  int value_dim = 0;    // likewise
  int max_rows = 0;     // of a pass
  int states = 0;       // how many can be held; they are numbered from 1
  int parked = 0;       // how many more can wait in host memory; their numbers follow

  static constexpr int kTaps = 4;

  int channels() const { return 2 * key_heads * key_dim + value_heads * value_dim; }
};

// What a Recurrence allocates.
struct RecurrenceBytes {
  std::size_t per_state = 0;
  std::size_t scratch = 0;
};

// Consecutive rows of a pass that continue one sequence.
struct RecurrentSpan {
  int first = 0;
  int count = 0;
  int from = 0;  // the state before them; 0 is that of an empty sequence
  int to = 0;    // where the state after them goes, which may be `from`; 0 is nowhere
};

// One layer's parameters, each a float32 row.
struct DeltaWeights {
  Tensor taps;     // [channels][kTaps]; the last tap is the current row's
  Tensor a_log;    // [value_heads]
  Tensor dt_bias;  // [value_heads]
};

// Holds states and advances them. A state is, for every layer, a float32 matrix for each value head and the
// convolution's last inputs.
class Recurrence {
 public:
  // In a pass of no more rows than this, a row's result and a stored state are the same, bit for bit, however
  // the rows were split into such passes. On the CPU that holds for every pass.
  static constexpr int kFewRows = 16;

  virtual ~Recurrence() = default;

  // Gives the device the next pass's spans, once for all layers. They are in the order of their rows, and may
  // be none. A span may start from what an earlier one stores. No two store the same state, and none stores
  // one that an earlier span started from, unless it is that span.
  virtual void plan(std::span<const RecurrentSpan> spans) = 0;

  // The convolution with its SiLU, the normalisation of queries and keys, and the delta rule. `mixed` has the
  // channels [q | k | v], `a` and `b` a column for each value head, and `out` value_heads * value_dim
  // columns. Inputs are left as they are, and rows outside the spans are not written. Strides are multiples
  // of 8. What it launches depends on mixed.rows alone, so a graph that captured it follows later plans.
  virtual void run(int layer, const DeltaWeights& weights, Tensor mixed, Tensor a, Tensor b, Tensor out) = 0;

  // Copies one state over another. Only this reaches the parked ones.
  virtual void copy(int from, int to) = 0;
};

}  // namespace ratoon
