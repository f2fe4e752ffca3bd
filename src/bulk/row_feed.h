#pragma once

#include <functional>
#include <optional>

#include "bulk/bulk_row.h"

namespace ratoon {

// Where rows come from, each with its context or its error.
class RowFeed {
 public:
  virtual ~RowFeed() = default;
  virtual std::optional<BulkRow> next() = 0;

  std::function<void()> on_stall;  // as in TableOptions
};

}  // namespace ratoon
