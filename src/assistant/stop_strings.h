#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ratoon {

// Passes on a text up to the first stop string: the one that starts earliest, and of those the shortest.
class StopStrings {
 public:
  // None may be empty.
  explicit StopStrings(std::vector<std::string> strings);

  // The text that can no longer be part of a stop string. With `last`, nothing waits for more.
  std::string push(std::string_view text, bool last = false);
  // The stop string that ended the text, or nothing so far. Nothing may be pushed after it.
  const std::string& found() const { return found_; }

 private:
  std::vector<std::string> strings_;  // the shortest first
  std::string waiting_;
  std::string found_;
};

}  // namespace ratoon
