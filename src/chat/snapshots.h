#pragma once

#include <map>

#include "engine/engine.h"

namespace ratoon {

// Places to which a session can go back, though its recurrent state cannot be rewound.
class Snapshots {
 public:
  struct Snapshot {
    int position = 0;
    State state;
    FinalState final_state;
    bool asked = false;  // a call ended here
  };

  void add(Snapshot snapshot);
  // The last one at or before `position`; failing that, the empty sequence.
  Snapshot nearest(int position) const;
  void drop_after(int position) { kept_.erase(kept_.upper_bound(position), kept_.end()); }

  // Drops the one that saves the least expected reading, so that they lie denser toward the end.
  // Returns false if there is none.
  bool thin(int length);
  std::size_t size() const { return kept_.size(); }

 private:
  std::map<int, Snapshot> kept_;
};

}  // namespace ratoon
