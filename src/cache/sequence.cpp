#include "cache/sequence.h"

#include <algorithm>
#include <utility>

namespace ratoon {

std::vector<RowRun> Sequence::runs(int first) const {
  std::vector<RowRun> runs;
  for (const Piece& piece : pieces_) {
    const int skipped = std::min(first, piece.count);
    first -= skipped;
    const RowRun run{piece.lease->run.first + skipped, piece.count - skipped};
    if (!runs.empty() && runs.back().first + runs.back().count == run.first) {
      runs.back().count += run.count;
    } else if (run.count > 0) {
      runs.push_back(run);
    }
  }
  return runs;
}

std::vector<RowRun> Sequence::extend(int count) {
  tidy();
  std::vector<RowRun> added = pool_->take(count);
  for (const RowRun run : added) pieces_.push_back({std::make_shared<Lease>(*pool_, run), run.count});
  length_ += count;
  return added;
}

void Sequence::truncate(int length) {
  while (length_ > length) {
    const int cut = std::min(length_ - length, pieces_.back().count);
    length_ -= cut;
    pieces_.back().count -= cut;
    if (pieces_.back().count == 0) pieces_.pop_back();
  }
  tidy();
}

int Sequence::freed_by_truncating(int length) const {
  int freed = 0;
  for (const Piece& piece : pieces_) {
    const int kept = std::min(length, piece.count);
    length -= kept;
    if (piece.alone()) freed += piece.lease->run.count - kept;
  }
  return freed;
}

// Among the leases that no fork shares, gives back unused rows and joins neighbours, so that a long reply
// stays a few pieces.
void Sequence::tidy() {
  std::vector<Piece> tidied;
  for (Piece& piece : pieces_) {
    RowRun& run = piece.lease->run;
    if (piece.alone()) {
      pool_->give_back({run.first + piece.count, run.count - piece.count});
      run.count = piece.count;
      if (Piece* last = tidied.empty() ? nullptr : &tidied.back();
          last != nullptr && last->alone() && last->lease->run.first + last->count == run.first) {
        last->lease->run.count = last->count += std::exchange(run.count, 0);
        continue;
      }
    }
    tidied.push_back(std::move(piece));
  }
  pieces_ = std::move(tidied);
}

}  // namespace ratoon
