#include "checkpoint/hub/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

namespace ratoon::hub {

using namespace std::chrono_literals;

constexpr std::uint64_t kSmallestShown = 1'000'000;

Progress::Progress(std::string name, std::uint64_t done, std::uint64_t total, bool enabled)
    : name_(std::move(name)),
      first_(done),
      done_(done),
      total_(total),
      enabled_(enabled && total >= kSmallestShown),
      terminal_(::isatty(STDERR_FILENO) == 1) {
  if (enabled_) show();
}

Progress::~Progress() {
  if (enabled_ && terminal_) std::fputc('\n', stderr);
}

void Progress::update(std::uint64_t done) {
  done_ = done;
  first_ = std::min(first_, done);  // the server may have started again
  if (enabled_ && (done == total_ || Clock::now() - shown_ >= (terminal_ ? 100ms : 10s))) show();
}

void Progress::show() {
  shown_ = Clock::now();
  std::string line = fmt::format("{}: {}% of {}", name_, 100 * done_ / total_, format_bytes(total_));
  if (done_ > first_) {
    const double rate =
        static_cast<double>(done_ - first_) / std::chrono::duration<double>(shown_ - started_).count();
    line += fmt::format(", {}/s", format_bytes(static_cast<std::uint64_t>(rate)));
  }
  std::fputs((terminal_ ? "\rDownloading " + line + "\x1B[K" : "Downloading " + line + '\n').c_str(), stderr);
}

std::string format_bytes(std::uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size < 1e9 ? fmt::format("{:.1f} MB", size / 1e6) : fmt::format("{:.1f} GB", size / 1e9);
}

void tell(const std::string& message) { std::fputs((message + '\n').c_str(), stderr); }

}  // namespace ratoon::hub
