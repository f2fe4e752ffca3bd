#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "http/connection.h"

namespace ratoon {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;      // 0 takes a free one
  std::string api_key;  // empty for none
  std::vector<std::string> allowed_origins;

  int max_connections = 512;
  http::Timeouts timeouts;
  // A pass that takes longer makes /health fail.
  std::chrono::milliseconds stall_timeout = std::chrono::minutes(2);

  // Is given whole lines, from any thread.
  std::function<void(std::string_view)> log = [](std::string_view) {};
};

// In bytes.
struct BodyLimits {
  std::size_t each = 0;
  std::size_t all = 0;  // of the open requests together

  // Leaves room in `memory` for what bodies are parsed into. `max_body_mb` may be 0, to choose.
  static BodyLimits within(std::size_t memory, int max_body_mb);
};

}  // namespace ratoon
