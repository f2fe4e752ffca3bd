#pragma once

#include <vector>

namespace ratoon {

// Lengths of a prompt from which a later one may go on. A hybrid model keeps its state there.
struct Marks {
  std::vector<int> likely;
  std::vector<int> possible;  // kept only while states are plentiful
};

}  // namespace ratoon
