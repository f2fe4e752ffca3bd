#include "device/cpu/machine.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <string_view>
#include <thread>
#include <vector>

namespace ratoon::cpu {
namespace {

namespace fs = std::filesystem;

// The number after `key` in a file of keys and numbers.
std::optional<std::size_t> read_field(const fs::path& path, std::string_view key) {
  std::ifstream file(path);
  std::size_t value = 0;
  for (std::string word; file >> word;) {
    if (word == key && file >> value) return value;
  }
  return {};
}

// The process's control groups with this controller, from the top down; each one's limits apply. Version 2
// has one tree, for the controller "". In a container the top may be the process's own, and the rest not
// there.
std::vector<fs::path> control_groups(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> groups = {root / "sys/fs/cgroup" / controller};
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       getline(file, id, ':') && getline(file, controllers, ':') && getline(file, path);) {
    if (("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    for (const fs::path& part : fs::path(path).relative_path()) groups.push_back(groups.back() / part);
  }
  return groups;
}

}  // namespace

std::optional<int> core_limit(const std::string& root) {
  std::optional<int> cores;
  double quota = 0;
  double period = 0;
  const auto obey = [&] {
    if (quota <= 0 || period <= 0) return;
    const int limit = static_cast<int>(std::ceil(quota / period));
    cores = std::min(cores.value_or(limit), limit);
  };
  for (const fs::path& group : control_groups(root, "")) {
    if (std::ifstream(group / "cpu.max") >> quota >> period) obey();
  }
  for (const fs::path& group : control_groups(root, "cpu")) {
    if (std::ifstream(group / "cpu.cfs_quota_us") >> quota &&
        std::ifstream(group / "cpu.cfs_period_us") >> period)
      obey();
  }
  return cores;
}

int usable_cores() {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(std::min(cores, core_limit("/").value_or(cores)), 1);
}

std::size_t available_memory(const std::string& root) {
  const auto kilobytes = read_field(fs::path(root) / "proc/meminfo", "MemAvailable:");
  std::size_t bytes = kilobytes ? *kilobytes * 1024 : std::numeric_limits<std::size_t>::max();
  // Cached files count against a limit too, but the kernel gives them up.
  const auto obey = [&](const std::string& controller, const char* limit_file, std::string_view used_field) {
    for (const fs::path& group : control_groups(root, controller)) {
      if (std::size_t limit = 0; std::ifstream(group / limit_file) >> limit) {
        const std::size_t used = read_field(group / "memory.stat", used_field).value_or(0);
        bytes = std::min(bytes, limit - std::min(limit, used));
      }
    }
  };
  obey("", "memory.max", "anon");
  obey("", "memory.high", "anon");
  obey("memory", "memory.limit_in_bytes", "total_rss");
  return bytes;
}

std::size_t peak_resident_memory() { return read_field("/proc/self/status", "VmHWM:").value_or(0) * 1024; }

}  // namespace ratoon::cpu
