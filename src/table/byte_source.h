#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "core/open_file.h"

namespace ratoon {

// A file, a pipe or standard input, read in pieces as they come.
class ByteSource {
 public:
  ByteSource(const std::string& file, std::function<void()> on_stall);

  const std::string& name() const { return file_.name(); }

  // Waits for bytes and appends them. False at the end.
  bool read(std::string& bytes);

  // Whether `read` would return at once. Just after a pipe's first bytes, its writer gets a moment for more.
  bool is_ready() const;

  // A piece of a regular file, counted from where reading began. Empty past its end, and for a pipe.
  std::string look_at(std::uint64_t offset) const;

 private:
  using Clock = std::chrono::steady_clock;

  bool wait(std::chrono::milliseconds patience) const;

  OpenFile file_;
  std::function<void()> on_stall_;
  std::int64_t start_;  // negative for a pipe
  std::optional<Clock::time_point> first_bytes_;
  bool ended_ = false;
};

}  // namespace ratoon
