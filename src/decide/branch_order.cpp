#include "decide/branch_order.h"

#include <algorithm>
#include <cstdint>
#include <numeric>

namespace ratoon {
namespace {

int padded_tokens(std::span<const int> lengths, std::span<const int> order, std::size_t batch_size) {
  int total = 0;
  for (std::size_t first = 0; first < order.size(); first += batch_size) {
    const auto batch = order.subspan(first, std::min(batch_size, order.size() - first));
    int width = 0;
    for (const int branch : batch) width = std::max(width, lengths[branch]);
    total += width * static_cast<int>(batch.size());
  }
  return total;
}

}  // namespace

BranchOrder order_branches(std::span<const int> lengths, int batch_size, bool by_length) {
  std::vector<int> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  const int before = padded_tokens(lengths, order, batch_size);
  if (by_length) {
    std::vector<int> sorted = order;
    std::ranges::stable_sort(sorted, {}, [&](int branch) { return lengths[branch]; });
    const int after = padded_tokens(lengths, sorted, batch_size);
    if (std::int64_t{10} * after <= std::int64_t{9} * before) return {sorted, true, before, after};
  }
  return {order, false, before, before};
}

}  // namespace ratoon
