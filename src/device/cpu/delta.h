// The arithmetic of Gated DeltaNet.
#pragma once

#include <array>

#include "device/recurrence_plan.h"

namespace ratoon::cpu {

// The columns of a state's matrix do not affect each other, so it is kept as panels of [key_dim][kDeltaPanel]
// floats, each small enough to stay in the first cache for a whole span.
constexpr int kDeltaPanel = 32;

// A row made ready for the delta rule is floats: q, k and v, then each value head's decay, then its beta. A
// panel may read past its head, and so past v.
inline int prepared_cols(const RecurrenceSpec& spec) {
  return round_up(spec.channels() + 2 * spec.value_heads + kDeltaPanel, 16);
}

// One row's inputs, in the activation type.
struct DeltaRow {
  DType type;
  std::array<const void*, RecurrenceSpec::kTaps> mixed;  // oldest first; null before the sequence starts
  const void* a;
  const void* b;
};

void prepare_row(const RecurrenceSpec& spec, const DeltaWeights& weights, const DeltaRow& row,
                 float* prepared);

// Takes the panel of `head` that starts at `col` through the `prepared` rows, and writes its part of `out`.
void advance_panel(const RecurrenceSpec& spec, int head, int col, Tensor prepared, float* panel, Tensor out);

}  // namespace ratoon::cpu
