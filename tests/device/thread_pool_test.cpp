#include "device/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <chrono>

#include "support/errors.h"

namespace ratoon::cpu {
namespace {

TEST(ThreadPool, SleepersWakeAndTheEarliestErrorIsThrown) {
  ThreadPool pool(3);
  for (int round = 0; round < 20; ++round) {
    std::this_thread::sleep_for(std::chrono::microseconds(50 * round));
    std::atomic<int> begun = 0;
    const auto task = [&](int index, int /*thread*/) {
      // Each needs a thread of its own.
      for (++begun; begun < 3;) std::this_thread::yield();
      if (index > 0) throw InputError("task " + std::to_string(index));
    };
    EXPECT_THAT([&] { pool.run(3, task); }, test::throws("task 1"));
  }
}

}  // namespace
}  // namespace ratoon::cpu
