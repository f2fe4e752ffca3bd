#include "evaluate/split.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "text/field.h"

namespace ratoon {
namespace {

constexpr int kLeastFitted = 20, kLeastHeldOut = 10;

// SplitMix64, since a hash of short texts may be far from uniform. A change here changes every split.
std::uint64_t scrambled(std::uint64_t hash) {
  hash += 0x9e3779b97f4a7c15;
  hash = (hash ^ (hash >> 30)) * 0xbf58476d1ce4e5b9;
  hash = (hash ^ (hash >> 27)) * 0x94d049bb133111eb;
  return hash ^ (hash >> 31);
}

}  // namespace

bool is_held_out(const LabelledRow& row, double held_out_share) {
  return static_cast<double>(scrambled(row.hash) >> 11) * 0x1p-53 < held_out_share;
}

RowSplit split_rows(const LabelledRun& run, std::size_t question, double held_out_share) {
  RowSplit split;
  std::set<std::uint64_t> held_out_texts;
  for (const LabelledAnswer& seen : run.observations[question]) {
    if (is_held_out(run.rows[seen.row], held_out_share)) {
      split.held_out.push_back(seen);
      held_out_texts.insert(run.rows[seen.row].hash);
    } else {
      split.fitted.push_back(&seen);
    }
  }
  const auto text_of = [&](const LabelledAnswer* seen) { return scrambled(run.rows[seen->row].hash); };
  std::ranges::sort(split.fitted, [&](const LabelledAnswer* a, const LabelledAnswer* b) {
    if (text_of(a) != text_of(b)) return text_of(a) < text_of(b);
    return std::tie(a->gold, a->probabilities) < std::tie(b->gold, b->probabilities);
  });
  int texts = 0;
  for (std::size_t i = 0; i < split.fitted.size(); ++i) {
    if (i == 0 || text_of(split.fitted[i]) != text_of(split.fitted[i - 1])) ++texts;
    split.texts.push_back(texts - 1);
  }

  if (texts < kLeastFitted || std::ssize(held_out_texts) < kLeastHeldOut) {
    // The split is by chance, so the advice leaves room.
    const double enough = 2 * std::max(kLeastFitted / (1 - held_out_share), kLeastHeldOut / held_out_share);
    fail(
        "{}: question {} has too few labelled rows to calibrate: it needs {} different texts to fit and {} "
        "to hold "
        "out, and has {} and {}. Label at least {:.0f} rows",
        run.file, excerpt(run.questions[question].name()), kLeastFitted, kLeastHeldOut, texts,
        held_out_texts.size(), std::ceil(enough / 10) * 10);
  }
  return split;
}

}  // namespace ratoon
