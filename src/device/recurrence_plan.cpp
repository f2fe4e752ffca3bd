#include "device/recurrence_plan.h"

#include <algorithm>

#include "core/error.h"

namespace ratoon {

void check_recurrence(const RecurrenceSpec& spec) {
  for (const int size : {spec.key_dim, spec.value_dim}) {
    if (size <= 0 || size % 8 != 0 || size > kMaxDeltaHead) {
      fail("a DeltaNet head's size must be a multiple of 8 up to {}, not {}", kMaxDeltaHead, size);
    }
  }
  if (spec.key_heads <= 0 || spec.value_heads <= 0 || spec.value_heads % spec.key_heads != 0) {
    fail("DeltaNet's value heads must be a positive multiple of its key heads, not {} for {}",
         spec.value_heads, spec.key_heads);
  }
  if (spec.layers < 0 || spec.max_rows < 0 || spec.states < 0) {
    fail("a recurrence's counts must not be negative, as in {} layers, {} rows and {} states", spec.layers,
         spec.max_rows, spec.states);
  }
}

RecurrencePlan::RecurrencePlan(const RecurrenceSpec& spec) : spec_(spec) {
  check_recurrence(spec);
  rows_.reserve(spec.max_rows);
  leaves_.reserve(spec.max_rows);
  stores_.reserve(spec.states);
  trunks_.reserve(spec.states);
  used_.resize(spec.states + 1);
  store_of_.resize(spec.states + 1);
}

void RecurrencePlan::check(std::span<const RecurrentSpan> spans) {
  std::fill(used_.begin(), used_.end(), false);
  int end = 0;
  for (const RecurrentSpan& span : spans) {
    if (span.first < end || span.count < 0 || span.count > spec_.max_rows - span.first) {
      fail("a recurrent span must lie between rows {} and {}, not have {} rows from row {}", end,
           spec_.max_rows, span.count, span.first);
    }
    end = span.first + span.count;
    for (const int state : {span.from, span.to}) {
      if (state < 0 || state > spec_.states) {
        fail("a recurrent state's number must be from 0 to {}, not {}", spec_.states, state);
      }
    }
    if (span.to != 0 && used_[span.to]) {
      fail("a recurrent span must not store state {}, which an earlier span of the pass uses", span.to);
    }
    used_[span.from] = true;
    used_[span.to] = true;
  }
}

Predecessors RecurrencePlan::history_of(int state) const {
  if (store_of_[state] >= 0) return stores_[store_of_[state]].inputs;
  Predecessors history{};
  for (int i = 0; i < kHistory; ++i) {
    history.rows[i] = state == 0 ? Predecessors::kNoInput : ~((state - 1) * kHistory + i);
  }
  return history;
}

void RecurrencePlan::assign(std::span<const RecurrentSpan> spans) {
  check(spans);
  rows_.clear();
  stores_.clear();
  trunks_.clear();
  leaves_.clear();
  std::ranges::fill(store_of_, -1);
  for (const RecurrentSpan& span : spans) {
    Predecessors last = history_of(span.from);
    for (int row = span.first; row < span.first + span.count; ++row) {
      rows_.push_back({row, last});
      std::shift_left(last.rows, last.rows + kHistory, 1);
      last.rows[kHistory - 1] = row;
    }
    if (span.to != 0) {
      store_of_[span.to] = static_cast<int>(stores_.size());
      stores_.push_back({(span.to - 1) * kHistory, last});
      trunks_.push_back(span);
    } else if (span.count > 0) {
      leaves_.push_back(span);
    }
  }
  // A short span may need old history that its parent replaces, but never any that a later span replaces.
  std::ranges::reverse(stores_);
}

}  // namespace ratoon
