#include "grammar/time_allowance.h"

#include <algorithm>
#include <ctime>

#include "core/error.h"

namespace ratoon {
namespace {

constexpr double kMaxStepSeconds = 0.5;
// Near a string's maxLength a mask tries every token. In a list of short strings most masks do, so each
// earns the time of one such scan.
constexpr double kScanSecondsPerToken = 0.5e-6;
constexpr int kLeastVocabulary = 50'000;
constexpr double kSpareScans = 40;

}  // namespace

double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

TimeAllowance::TimeAllowance(int vocab_size, Clock clock)
    : clock_(clock),
      scan_(kScanSecondsPerToken * std::max(vocab_size, kLeastVocabulary)),
      left_(kSpareScans * scan_) {}

// Quick masks cannot save up for a longer stall than a new reply may cause.
void TimeAllowance::earn() { left_ = std::min(left_ + scan_, kSpareScans * scan_); }

void TimeAllowance::charge(double seconds) {
  left_ -= seconds;
  if (seconds > kMaxStepSeconds || left_ < 0)
    fail("the schema is too intricate to enforce: too many of its choices fit the reply so far");
}

}  // namespace ratoon
