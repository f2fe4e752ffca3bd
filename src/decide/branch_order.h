#pragma once

#include <span>
#include <vector>

namespace ratoon {

struct BranchOrder {
  std::vector<int> order;  // indices of the branches; each `batch_size` of them form a batch
  bool reordered = false;
  // Tokens, were each batch padded to its longest branch.
  int padded_before = 0;
  int padded_after = 0;
};

// Keeps the given order, unless `by_length` and sorting would save a tenth of the padded tokens.
BranchOrder order_branches(std::span<const int> lengths, int batch_size, bool by_length);

}  // namespace ratoon
