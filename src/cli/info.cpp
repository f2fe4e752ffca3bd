#include "cli/info.h"

#include <fmt/core.h>

#include <memory>

#include "cli/flags.h"
#include "cli/output.h"
#include "device/device.h"
#include "ratoon/version.h"

namespace ratoon {
namespace {

void run(const EngineOptions& options) {
  check_device_flag(options);
  const std::shared_ptr<Device> device = open_device(options.device, options.dtype, options.threads);
  print(fmt::format("ratoon {}\n", version()));
  for (const std::string& line : describe_devices()) print(line + "\n");
  print(fmt::format("chosen: {} ({}), {}\n", device->name(), device->hardware(), name_of(device->dtype())));
}

}  // namespace

Command info_command() {
  const auto options = std::make_shared<EngineOptions>();
  return {.name = "info",
          .summary = "Show the version, the devices and their kernels, and which would be chosen",
          .groups = {engine_flags(*options)},
          .run = [options] { run(*options); }};
}

}  // namespace ratoon
