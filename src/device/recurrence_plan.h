// What every device's Recurrence works out on the host.
#pragma once

#include <vector>

#include "device/recurrence.h"

namespace ratoon {

// How many inputs of the convolution a state holds.
constexpr int kHistory = RecurrenceSpec::kTaps - 1;
constexpr int kMaxDeltaHead = 128;
// Added to the sum of squares of a query or a key.
constexpr float kDeltaEpsilon = 1e-6F;

// Where the last inputs of a sequence lie as a pass begins, oldest first. Each is a row of the pass, kNoInput
// before the sequence starts, or else ~n for row n of the layer's history, which has kHistory rows a state.
struct Predecessors {
  static constexpr int kNoInput = -(1 << 30);

  int rows[kHistory];
};

// A row that lies in a span.
struct alignas(16) ConvRow {
  int row;
  Predecessors before;
};

// What a state's history becomes.
struct alignas(16) HistoryStore {
  int first;  // row of the layer's history
  Predecessors inputs;
};

// Throws InputError unless every device can run `spec`.
void check_recurrence(const RecurrenceSpec& spec);

// A pass's spans, arranged so that no row's convolution waits for another's.
class RecurrencePlan {
 public:
  explicit RecurrencePlan(const RecurrenceSpec& spec);

  // Allocates nothing. Throws InputError, and keeps the last plan, if the spans break Recurrence's rules.
  void assign(std::span<const RecurrentSpan> spans);

  std::span<const ConvRow> rows() const { return rows_; }
  // These follow the convolution, in this order, each reading all of its inputs before it writes.
  std::span<const HistoryStore> stores() const { return stores_; }
  // The spans that store a state, which run in order.
  std::span<const RecurrentSpan> trunks() const { return trunks_; }
  // The others that have rows, which run after those in any order.
  std::span<const RecurrentSpan> leaves() const { return leaves_; }

 private:
  void check(std::span<const RecurrentSpan> spans);
  Predecessors history_of(int state) const;

  RecurrenceSpec spec_;
  std::vector<ConvRow> rows_;
  std::vector<HistoryStore> stores_;
  std::vector<RecurrentSpan> trunks_, leaves_;
  std::vector<bool> used_;     // for each state: whether a span so far has read or stored it
  std::vector<int> store_of_;  // for each state: its place in stores_, or -1
};

}  // namespace ratoon
