#include "engine/graph_cache.h"

#include <algorithm>

#include "core/error.h"

namespace ratoon {

std::list<GraphCache::Entry>::iterator GraphCache::find(int key) {
  if (fallbacks_ != device_.fallbacks().size()) {
    // They may hold a kernel that is now off.
    entries_.clear();
    fallbacks_ = device_.fallbacks().size();
  }
  return std::ranges::find(entries_, key, &Entry::key);
}

bool GraphCache::capture(int key, const std::function<void()>& launches) {
  return device_.attempt("graphs", [&] {
    std::unique_ptr<Graph> graph = device_.capture(launches);
    if (graph->bytes() > max_bytes_) {
      fail<LaunchError>("one graph takes {:.1f} MiB, over the budget of {} MiB", graph->bytes() / 0x1p20,
                        max_bytes_ >> 20);
    }
    entries_.push_front({key, std::move(graph)});
    ++stats_.captures;
  });
}

bool GraphCache::over_limit() const {
  return std::ssize(entries_) > max_entries_ || stats().bytes > max_bytes_;
}

void GraphCache::run(int key, const std::function<void()>& launches) {
  if (const auto entry = find(key); entry != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, entry);
    entry->graph->replay();
    ++stats_.replays;
    return;
  }
  launches();
  if (frozen_) return;
  find(key);
  capture(key, launches);
  for (; over_limit(); ++stats_.evictions) entries_.pop_back();
}

bool GraphCache::prepare(int key, const std::function<void()>& launches) {
  if (find(key) != entries_.end()) return true;
  if (std::ssize(entries_) == max_entries_ || !capture(key, launches)) return false;
  if (!over_limit()) return true;
  entries_.pop_front();
  return false;
}

GraphStats GraphCache::stats() const {
  GraphStats stats = stats_;
  stats.entries = static_cast<int>(entries_.size());
  for (const Entry& entry : entries_) stats.bytes += entry.graph->bytes();
  return stats;
}

}  // namespace ratoon
