#pragma once

#include <vector>

#include "chat/host.h"
#include "models/pi_config.h"

namespace ratoon {

// One token of Pi0-FAST, after two views and 48 tokens.
struct FastTokenWorkload {
  static constexpr const char* kName = "fast-token";

  PiConfig config{.min_views = 2, .max_views = 2, .max_tokens = 48};

  std::shared_ptr<const Architecture> architecture() const;
  std::vector<double> measure(const Host& host, int runs) const;
};

}  // namespace ratoon
