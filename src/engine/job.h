#pragma once

#include <atomic>
#include <cmath>
#include <exception>

#include "cache/prefix_tree.h"
#include "engine/engine.h"

namespace ratoon {

// A pass that the running jobs fill in turn.
struct Round {
  Pass pass;
  int streams = 0;   // jobs that add only a token and its drafts
  int drafts = 0;    // the most for each of them
  double chunk = 1;  // the share of a chunk that is left for prompts

  // How many prompt tokens may follow a sequence of this length.
  int allowance(const Engine& engine, int length) const {
    return static_cast<int>(std::ceil(chunk * engine.chunk_tokens(length) - 1e-6));
  }
  void spend(const Engine& engine, int length, int tokens) {
    chunk -= static_cast<double>(tokens) / engine.chunk_tokens(length);
  }
};

// A request, as a scheduler sees it. Only the device's thread calls the virtual methods.
class Job {
 public:
  struct Needs {
    int unread = 0;  // prompt tokens; none for a stream
    int rows = 0;    // to be taken soon, beyond those that it has
    int states = 0;  // at once, if the model is recurrent
  };

  virtual ~Job() = default;

  // Takes what the tree has of its tokens. The next three calls come only between this and `leave`.
  virtual void start(Engine& engine, PrefixTree& tree) = 0;
  virtual Needs needs() const = 0;
  // Adds nothing if there is no room.
  virtual void fill(Round& round) = 0;
  // Follows a pass to which it added. Returns whether the job is done.
  virtual bool settle(PassResults& results) = 0;
  // Leaves what it computed to the tree, and holds nothing more. It may be started again.
  virtual void leave() = 0;
  // The last call. `error` is null if it is done.
  virtual void end(std::exception_ptr error) = 0;

  std::atomic<bool> cancelled = false;
};

}  // namespace ratoon
