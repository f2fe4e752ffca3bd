#include "cli/progress_bar.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "cli/output.h"

namespace ratoon {
namespace {

constexpr int kBarCells = 20;
constexpr double kSecondsBetweenLines = 15;
constexpr std::string_view kEraseLine = "\r\x1b[K";

// A line that wraps cannot be erased.
std::size_t usable_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col - 1 : 79;
}

}  // namespace

std::string with_commas(std::int64_t number) {
  return number < 1000 ? std::to_string(number)
                       : fmt::format("{},{:03}", with_commas(number / 1000), number % 1000);
}

std::string count_of_rows(std::int64_t rows) { return with_commas(rows) + (rows == 1 ? " row" : " rows"); }

std::string time_in_words(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  if (whole < 10) return fmt::format("{:.1f} s", seconds);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", with_commas(whole / 3600), whole / 60 % 60);
}

ProgressBar::ProgressBar(std::int64_t done, std::optional<std::int64_t> total)
    : first_(done), total_(total), is_terminal_(isatty(STDERR_FILENO) == 1) {
  next_line_ = kSecondsBetweenLines;
  show(done);
}

std::string ProgressBar::describe(std::int64_t done) const {
  std::string text =
      total_ ? fmt::format("{} of {}", with_commas(done), count_of_rows(*total_)) : count_of_rows(done);
  if (done == first_) return text;
  const double each = seconds() / static_cast<double>(done - first_);
  if (total_)
    text +=
        fmt::format(", {} left", time_in_words(each * static_cast<double>(std::max(*total_, done) - done)));
  return text + fmt::format(", {} a minute", with_commas(std::llround(60 / each)));
}

void ProgressBar::show(std::int64_t done) {
  if (!is_terminal_) {
    if (seconds() < next_line_) return;
    next_line_ = seconds() + kSecondsBetweenLines;
    return note(describe(done) + "\n");
  }
  std::string line = describe(done);
  if (total_ > 0) {
    const auto filled = static_cast<std::size_t>(kBarCells * std::min(done, *total_) / *total_);
    line = fmt::format("[{:-<{}}] {}", std::string(filled, '#'), kBarCells, line);
  }
  note(fmt::format("{}{}", kEraseLine, line.substr(0, usable_columns())));
  is_shown_ = true;
}

void ProgressBar::clear() {
  if (std::exchange(is_shown_, false)) note(kEraseLine);
}

}  // namespace ratoon
