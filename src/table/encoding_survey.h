#pragma once

#include <cstdint>
#include <string_view>

namespace ratoon {

// Tells UTF-8 from Windows-1252, and both from other encodings. Each line that is not ASCII has a vote, so
// that a damaged row does not change how the others are read.
class EncodingSurvey {
 public:
  // The next whole lines of the file.
  void add(std::string_view bytes);

  bool is_windows_1252() const { return is_legacy() && foreign_ <= western_; }
  bool is_other() const { return is_legacy() && foreign_ > western_ && foreign_ >= 3; }
  std::int64_t first_foreign_line() const { return first_foreign_line_; }

 private:
  // Now and then a line in another encoding happens to be UTF-8 as well.
  bool is_legacy() const { return western_ + foreign_ > 10 * utf8_; }
  void vote(std::string_view line);

  std::int64_t utf8_ = 0;
  std::int64_t western_ = 0;
  std::int64_t foreign_ = 0;
  std::int64_t line_ = 1;
  std::int64_t first_foreign_line_ = 0;
  char previous_ = '\0';
};

}  // namespace ratoon
