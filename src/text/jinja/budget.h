#pragma once

#include <cstddef>
#include <string_view>

namespace ratoon::jinja {

// A step is an operation, an item or a character that is made or visited, or this many bytes handled at once.
// None takes long or keeps much, so the limit on steps is also one on time and memory.
constexpr std::size_t kBytesPerStep = 128;
constexpr std::size_t kMaxSteps = 20'000'000;

// Limits the steps of its thread while it lives. It is no argument, since every operation on a value spends
// it.
class Budget {
 public:
  explicit Budget(std::size_t steps);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();
};

// These throw an InputError when the budget runs out, and do nothing if there is none.
void spend(std::size_t steps);
inline void spend_on_bytes(std::size_t bytes) { spend(1 + bytes / kBytesPerStep); }
// Reading them a character at a time.
inline void spend_on_scan(std::size_t bytes) { spend(1 + bytes / 16); }
// Looking for `name` among `count` others.
inline void spend_on_names(std::size_t count, std::string_view name) {
  spend_on_bytes(count * (sizeof(std::string_view) + name.size()));
}
// The worst case, in which `part` nearly matches at every position.
inline void spend_on_search(std::string_view text, std::string_view part) {
  spend_on_scan(text.size());
  spend(text.size() * (part.size() / kBytesPerStep));
}

}  // namespace ratoon::jinja
