#pragma once

#include <string_view>

namespace ratoon {

// While it lives, the terminal on standard input neither echoes nor gathers lines, which it would cut at
// 4,095 bytes. That goes for what is typed ahead of a prompt too. There can be one at a time.
class Terminal {
 public:
  Terminal();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal();

  // Whether Ctrl-C is a key, and not a signal.
  static void take_ctrl_c(bool take);
  static void show(std::string_view text);
};

// Gives a signal its default effect, with the terminal as it was found. Safe in a handler.
void obey_signal(int signal);

}  // namespace ratoon
