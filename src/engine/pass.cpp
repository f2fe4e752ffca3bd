#include "engine/pass.h"

namespace ratoon {

int Pass::room(const Sequence& sequence) const {
  // Every site takes 8 runs of keys for each query, and any one sequence besides (SiteSpec::max_key_runs).
  const bool too_scattered = key_runs_ > 0 && key_runs_ + std::ssize(sequence.runs()) > 8 * limits_.outputs;
  return too_scattered || outputs() == limits_.outputs ? 0 : limits_.rows - rows();
}

void Pass::add(const std::shared_ptr<Sequence>& sequence, std::span<const Token> tokens, bool output,
               bool short_tile) {
  const RowRun queries{rows(), static_cast<int>(tokens.size())};
  int position = sequence->length();
  for (const RowRun run : sequence->extend(queries.count)) {
    for (int row = run.first; row < run.first + run.count; ++row) {
      kv_rows_.push_back(row);
      positions_.push_back(position++);
    }
  }
  sequences_.push_back(sequence);
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  spans_.push_back({queries, sequence->runs(), short_tile});
  key_runs_ += static_cast<int>(sequence->runs().size());
  if (!output) return;
  output_spans_.push_back({{outputs(), 1}, sequence->runs(), true});
  outputs_.push_back(rows() - 1);
}

}  // namespace ratoon
