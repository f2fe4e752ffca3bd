#include "device/cpu/machine.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <optional>
#include <string_view>
#include <thread>

namespace ratoon::cpu {
namespace {

// The number after `key` in a file of keys and numbers.
std::optional<std::size_t> read_field(const char* path, std::string_view key) {
  std::ifstream file(path);
  std::size_t value = 0;
  for (std::string word; file >> word;) {
    if (word == key && file >> value) return value;
  }
  return {};
}

}  // namespace

int usable_cores() {
  cpu_set_t allowed;
  int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                  ? CPU_COUNT(&allowed)
                  : static_cast<int>(std::thread::hardware_concurrency());
  double quota = 0;
  double period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, static_cast<int>(std::ceil(quota / period)));
  }
  return std::max(cores, 1);
}

std::size_t available_memory() {
  const auto kilobytes = read_field("/proc/meminfo", "MemAvailable:");
  std::size_t bytes = kilobytes ? *kilobytes * 1024 : std::numeric_limits<std::size_t>::max();
  if (std::size_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) {
    // Cached files count against the limit too, but the kernel gives them up.
    const std::size_t used = read_field("/sys/fs/cgroup/memory.stat", "anon").value_or(0);
    bytes = std::min(bytes, limit - std::min(limit, used));
  }
  return bytes;
}

std::size_t peak_resident_memory() { return read_field("/proc/self/status", "VmHWM:").value_or(0) * 1024; }

}  // namespace ratoon::cpu
