#include "assistant/stop_strings.h"

#include <algorithm>
#include <utility>

namespace ratoon {

StopStrings::StopStrings(std::vector<std::string> strings) : strings_(std::move(strings)) {
  std::ranges::sort(strings_, {}, &std::string::size);
}

std::string StopStrings::push(std::string_view text, bool last) {
  waiting_ += text;
  std::size_t safe = 0;
  for (; safe < waiting_.size(); ++safe) {
    const std::string_view rest = std::string_view(waiting_).substr(safe);
    const auto stop = std::ranges::find_if(strings_, [&](const std::string& string) {
      return rest.starts_with(string) || (!last && string.starts_with(rest));
    });
    if (stop == strings_.end()) continue;
    if (rest.starts_with(*stop)) found_ = *stop;
    break;
  }
  std::string passed = waiting_.substr(0, safe);
  waiting_.erase(0, safe);
  return passed;
}

}  // namespace ratoon
