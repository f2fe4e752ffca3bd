#include "cache/sequence.h"

namespace ratoon {
namespace {

void append(std::vector<RowRun>& runs, RowRun run) {
  if (!runs.empty() && runs.back().first + runs.back().count == run.first) {
    runs.back().count += run.count;
  } else {
    runs.push_back(run);
  }
}

}  // namespace

Sequence::Sequence(std::shared_ptr<const Sequence> parent)
    : pool_(parent->pool_), parent_(std::move(parent)), length_(parent_->length_), runs_(parent_->runs_) {}

Sequence::~Sequence() {
  for (const RowRun run : own_) pool_.give_back(run);
}

std::vector<RowRun> Sequence::extend(int count) {
  std::vector<RowRun> added = pool_.take(count);
  for (const RowRun run : added) {
    append(own_, run);
    append(runs_, run);
  }
  length_ += count;
  return added;
}

}  // namespace ratoon
