// Turns spans into the work list that the attention kernels read.
#pragma once

#include <vector>

#include "device/cuda/attention_work.h"

namespace ratoon::cuda {

// Both take the number of partial results for which there is room; with none, no keys are split.
std::size_t most_work_list_bytes(const SiteSpec& site, int partials);
std::vector<std::byte> work_list(const SiteSpec& site, std::span<const AttentionSpan> spans, int partials,
                                 int multiprocessors);

// The height of a tile where each batch entry is one span of `tokens`.
int height_for_lengths(const SiteSpec& site, int tokens, int multiprocessors);

}  // namespace ratoon::cuda
