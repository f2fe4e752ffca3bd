#pragma once

#include <memory>
#include <vector>

namespace ratoon {

template <class T>
struct UnfilledAllocator : std::allocator<T> {
  template <class Other>
  struct rebind {                            // NOLINT(readability-identifier-naming)
    using other = UnfilledAllocator<Other>;  // NOLINT(readability-identifier-naming)
  };

  static void construct(T* /*place*/) {}
  static void construct(T* place, T value) { *place = value; }
};

// Numbers that growing leaves as they were, so that several threads can be the first to write them.
template <class T>
using Unfilled = std::vector<T, UnfilledAllocator<T>>;

}  // namespace ratoon
