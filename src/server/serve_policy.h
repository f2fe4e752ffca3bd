#pragma once

#include "server/served_policy.h"
#include "server/server_options.h"

namespace ratoon {

struct PolicyServeOptions {
  ServerOptions server;
  int max_body_mb = 0;  // of a message; 0 chooses from the free memory
  std::chrono::milliseconds drain_timeout = std::chrono::seconds(20);
};

// Loads a policy, and then serves it in openpi's protocol or GR00T's. Like `serve`, this is the rest of a
// process's life.
void serve_policy(const PolicyServeOptions& options, const std::function<ServedPolicy()>& load,
                  const std::function<void(const std::string& url, const BodyLimits&)>& on_ready);

}  // namespace ratoon
