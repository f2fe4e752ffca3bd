#include "cache/sequence.h"

#include <algorithm>

namespace ratoon {

State take_state(RowPool& states) {
  return {new int(states.take(1)[0].first), [&states](const int* number) {
            states.release({*number, 1});
            delete number;
          }};
}

Sequence::Sequence(const Sequence& other)
    : state(other.state), pool_(other.pool_), length_(other.length_), runs_(other.runs_) {
  for (const RowRun run : runs_) pool_->share(run);
}

void Sequence::swap(Sequence& other) noexcept {
  std::swap(state, other.state);
  std::swap(pool_, other.pool_);
  std::swap(length_, other.length_);
  std::swap(runs_, other.runs_);
}

std::vector<RowRun> Sequence::runs(int first) const {
  std::vector<RowRun> rest;
  for (const RowRun run : runs_) {
    const int skipped = std::min(first, run.count);
    first -= skipped;
    if (skipped < run.count) rest.push_back({run.first + skipped, run.count - skipped});
  }
  return rest;
}

void Sequence::append(RowRun run) {
  if (!runs_.empty() && runs_.back().first + runs_.back().count == run.first) {
    runs_.back().count += run.count;
  } else {
    runs_.push_back(run);
  }
  length_ += run.count;
}

std::vector<RowRun> Sequence::extend(int count, bool spaced) {
  const int before = length_;
  if (spaced && length_ > 0 && count <= pool_->available()) {
    for (int i = 0; i < count; ++i) append(pool_->take_spaced(runs_.back().first + runs_.back().count));
  } else {
    for (const RowRun run : pool_->take(count)) append(run);
  }
  return runs(before);
}

void Sequence::share(const Sequence& other, int first) {
  for (const RowRun run : other.runs(first)) {
    pool_->share(run);
    append(run);
  }
}

void Sequence::truncate(int length) {
  while (length_ > length) {
    RowRun& last = runs_.back();
    const int cut = std::min(length_ - length, last.count);
    length_ -= cut;
    last.count -= cut;
    pool_->release({last.first + last.count, cut});
    if (last.count == 0) runs_.pop_back();
  }
}

int Sequence::freed_by_truncating(int length) const {
  int freed = 0;
  for (const RowRun run : runs(length)) freed += pool_->unshared(run);
  return freed;
}

}  // namespace ratoon
