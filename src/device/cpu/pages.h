#pragma once

#include "core/tensor.h"

namespace ratoon::cpu {

// Zeroed pages, which cost nothing until they are touched.
Buffer map_pages(std::size_t bytes);

// Zeroed memory in huge pages where the system grants them, so that a stream of weights seldom waits for an
// address to be translated. Small matrices lie end to end, or they would never fill such a page.
class WeightArena {
 public:
  static constexpr std::size_t kHugePage = 2 << 20;

  Buffer allocate(std::size_t bytes);

 private:
  std::weak_ptr<void> chunk_;  // lasts while a matrix lies in it
  std::size_t used_ = 0;
};

}  // namespace ratoon::cpu
