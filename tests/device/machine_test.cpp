// The limits of control groups, on files laid out as the kernel has them.
#include "device/cpu/machine.h"

#include <gtest/gtest.h>

#include "support/temp_dir.h"

namespace ratoon::cpu {
namespace {

class ControlGroups : public testing::Test {
 protected:
  void SetUp() override { write("proc/meminfo", "MemTotal: 90 kB\nMemAvailable: 50 kB\n"); }

  void write(const std::string& name, std::string_view text) const {
    std::filesystem::create_directories((folder_.path() / name).parent_path());
    folder_.write(name, text);
  }
  void set(const std::string& name, std::string_view text) const { write("sys/fs/cgroup/" + name, text); }

  std::optional<int> cores() const { return core_limit(folder_.path()); }
  std::size_t memory() const { return available_memory(folder_.path()); }

  test::TempDir folder_;
};

TEST_F(ControlGroups, TheTightestAncestorCountsInVersion2) {
  write("proc/self/cgroup", "0::/system.slice/ratoon.service\n");
  set("system.slice/ratoon.service/cpu.max", "max 100000\n");
  set("system.slice/ratoon.service/memory.max", "max\n");
  set("user.slice/cpu.max", "100000 100000\n");
  EXPECT_EQ(cores(), std::nullopt);
  EXPECT_EQ(memory(), 50 * 1024);

  set("system.slice/ratoon.service/cpu.max", "350000 100000\n");
  set("system.slice/ratoon.service/memory.max", "9000\n");
  set("system.slice/ratoon.service/memory.stat", "anon 1000\nfile 7000\n");
  EXPECT_EQ(cores(), 4);
  EXPECT_EQ(memory(), 8000);

  set("system.slice/cpu.max", "100000 50000\n");
  set("system.slice/memory.high", "20000\n");
  set("system.slice/memory.stat", "anon 15000\n");
  EXPECT_EQ(cores(), 2);
  EXPECT_EQ(memory(), 5000);

  set("system.slice/memory.stat", "anon 21000\n");
  EXPECT_EQ(memory(), 0);
}

TEST_F(ControlGroups, AContainerSeesItsOwnAtTheTop) {
  write("proc/self/cgroup", "0::/\n");
  set("cpu.max", "50000 100000\n");
  set("memory.max", "4096\n");
  EXPECT_EQ(cores(), 1);
  EXPECT_EQ(memory(), 4096);
}

TEST_F(ControlGroups, Version1HasATreeForEachController) {
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpuacct,cpu:/jobs/a:b\n3:memory:/docker/abc\n0::/\n");
  set("cpu/cpu.cfs_quota_us", "-1\n");
  set("cpu/cpu.cfs_period_us", "100000\n");
  set("memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(cores(), std::nullopt);
  EXPECT_EQ(memory(), 50 * 1024);

  set("cpu/jobs/a:b/cpu.cfs_quota_us", "300000\n");
  set("cpu/jobs/a:b/cpu.cfs_period_us", "100000\n");
  // Docker mounts the container's group at the top, though the path is the host's.
  set("memory/memory.limit_in_bytes", "9000\n");
  set("memory/memory.stat", "rss 5\ntotal_rss 2000\n");
  EXPECT_EQ(cores(), 3);
  EXPECT_EQ(memory(), 7000);
}

}  // namespace
}  // namespace ratoon::cpu
