#include "cli/serve.h"

namespace ratoon {

Command serve_command() {
  return {.name = "serve",
          .summary = "Not in this build",
          .why_absent =
              "this build has no server, which needs XGrammar, Boost, zlib, zstd and RATOON_SERVER=ON; "
              "`scripts/run serve` installs the libraries"};
}

}  // namespace ratoon
