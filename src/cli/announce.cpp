#include "cli/announce.h"

#include <fmt/format.h>

#include "cli/output.h"
#include "device/device.h"

namespace ratoon {

std::string precision_of(const EngineStatus& status) {
  if (status.quantised.empty()) return std::string(name_of(status.dtype));
  return fmt::format("{} on {} weights", name_of(status.dtype), fmt::join(status.quantised, " and "));
}

void announce(const std::string& model, const EngineOptions& options, const EngineStatus& status) {
  if (options.device == "auto" && status.device == "cpu") {
    if (const auto reason = why_auto_takes_the_cpu()) note(fmt::format("not using the GPU: {}\n", *reason));
  }
  const auto mebibytes = [](std::size_t bytes) { return static_cast<double>(bytes) / (1 << 20); };
  const MemoryPlan& memory = status.memory;
  const std::string context =
      status.max_context > 0 ? fmt::format(", max context {} tokens", status.max_context) : "";
  note(fmt::format(
      "{} on {} ({}), {}{}, {:.0f} MiB (weights {:.0f}, cache {:.0f}, scratch "
      "{:.0f})\n",
      model, status.device, status.hardware, precision_of(status), context, mebibytes(memory.total()),
      mebibytes(memory.weights), mebibytes(memory.cache), mebibytes(memory.scratch)));
}

}  // namespace ratoon
