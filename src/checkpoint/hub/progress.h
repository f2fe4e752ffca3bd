#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace ratoon::hub {

// Shows a download on standard error: one line that is redrawn on a terminal, an occasional line in a log.
class Progress {
 public:
  // `done` bytes were there already. Files that arrive in a moment are not shown.
  Progress(std::string name, std::uint64_t done, std::uint64_t total, bool enabled);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void update(std::uint64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  void show();

  std::string name_;
  std::uint64_t first_;
  std::uint64_t done_;
  std::uint64_t total_;
  bool enabled_;
  bool terminal_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point shown_;
};

// "3.1 GB" or "269.1 MB".
std::string format_bytes(std::uint64_t bytes);

// A line for the user on standard error.
void tell(const std::string& message);

}  // namespace ratoon::hub
