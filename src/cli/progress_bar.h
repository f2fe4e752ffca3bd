#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/stopwatch.h"

namespace ratoon {

// "1,234"
std::string with_commas(std::int64_t number);
// "1 row", "1,234 rows"
std::string count_of_rows(std::int64_t rows);
// "2.5 s", "12 min 3 s", "4 h 20 min"
std::string time_in_words(double seconds);

// Rows done and the time left, on standard error: a bar in a terminal, and elsewhere a line now and then.
class ProgressBar {
 public:
  // `done` rows were finished before its clock starts. A pipe has no total.
  ProgressBar(std::int64_t done, std::optional<std::int64_t> total);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  void show(std::int64_t done);
  // Makes way for other output.
  void clear();

  double seconds() const { return watch_.elapsed_ms() / 1000; }

 private:
  std::string describe(std::int64_t done) const;

  const std::int64_t first_;
  const std::optional<std::int64_t> total_;
  const bool is_terminal_;
  const Stopwatch watch_;
  bool is_shown_ = false;
  double next_line_ = 0;  // in seconds
};

}  // namespace ratoon
