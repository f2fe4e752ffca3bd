#pragma once

#include <list>

#include "device/device.h"
#include "engine/status.h"

namespace ratoon {

// A graph for each size of pass, within an entry and a memory limit. The least recently used goes first.
class GraphCache {
 public:
  GraphCache(Device& device, int max_entries, std::size_t max_bytes)
      : device_(device), max_entries_(max_entries), max_bytes_(max_bytes) {}

  // Has the effect of `launches`, which must launch the same kernels whenever `key` is the same. A new key
  // runs directly and is captured afterwards, since a kernel that must fall back would spoil a capture.
  void run(int key, const std::function<void()>& launches);

  // Captures without running or evicting. Returns whether there was room.
  bool prepare(int key, const std::function<void()>& launches);

  // From now on, a new key runs directly and is not captured.
  void freeze() { frozen_ = true; }

  bool enabled() const { return !device_.fallbacks().contains("graphs"); }
  GraphStats stats() const;

 private:
  struct Entry {
    int key;
    std::unique_ptr<Graph> graph;
  };

  std::list<Entry>::iterator find(int key);
  bool capture(int key, const std::function<void()>& launches);
  bool over_limit() const;

  Device& device_;
  int max_entries_;
  std::size_t max_bytes_;
  std::list<Entry> entries_;   // the most recently used first
  std::size_t fallbacks_ = 0;  // how many the device had when they were captured
  bool frozen_ = false;
  GraphStats stats_;
};

}  // namespace ratoon
