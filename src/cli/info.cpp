#include "cli/info.h"

#include <fmt/core.h>

#include "cli/output.h"
#include "device/device.h"
#include "ratoon/version.h"

namespace ratoon {

Command info_command() {
  return {.name = "info", .summary = "Show the version, devices and kernels", .run = [] {
            print(fmt::format("ratoon {}\n", version()));
            for (const std::string& device : describe_devices()) print(device + "\n");
          }};
}

}  // namespace ratoon
