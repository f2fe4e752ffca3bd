#pragma once

#include "cache/marks.h"
#include "engine/job.h"

namespace ratoon {

// Throws InputError for a salt that is too long to keep.
void check_salt(const std::string& salt);

// A job's sequence. It starts from the prefix tree, reads the rest in chunks, and gives each to the tree.
// Every call's `tokens` begin with those that it holds.
class CachedSequence {
 public:
  using Tokens = std::span<const Token>;

  // At most `reusable` tokens are taken from the tree.
  CachedSequence(Engine& engine, PrefixTree& tree, std::string salt, Marks marks, Tokens tokens,
                 int reusable);

  int length() const { return sequence.length(); }
  // How many of its tokens came from the tree.
  int cached() const { return cached_; }

  // Makes room for a span of up to `count` tokens that keeps its state, and returns for how many.
  int make_room(const Pass& pass, int count);
  // Adds as many of the tokens that it lacks as the round allows. If that is all, and `last_output` asks, the
  // pass's last output is the last token's.
  void read(Round& round, Tokens tokens, bool last_output);
  // Follows a pass to which `read` may have added.
  void settle(const PassResults& results, Tokens tokens);
  // Gives the tree the rest, unless a pass is unfinished.
  void leave(Tokens tokens);

  Sequence sequence;
  FinalState final_state;

 private:
  // The end of a span in the present pass.
  struct Stop {
    int length;
    int output;   // or -1
    State state;  // if it is to be a snapshot
  };

  void catch_up(Tokens tokens);

  bool is_likely(int length) const;

  Engine& engine_;
  PrefixTree& tree_;
  std::string salt_;
  Marks marks_;
  int reusable_;
  int cached_ = 0;
  int last_snapshot_ = 0;
  std::vector<Stop> stops_;
};

}  // namespace ratoon
