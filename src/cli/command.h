#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

// Commands describe their flags as plain data, so that only command.cpp pays for compiling CLI11.
// flags.h makes flags of every kind, and has the groups that commands share. A command NAME declares
// `Command NAME_command()` in cli/NAME.h, and main.cpp lists it.
namespace ratoon {

struct Flag {
  enum class Takes {
    nothing,  // --name, which passes no values
    sign,     // --name or --no-name, which pass "on" or "off"
    one,      // --name VALUE; the last one counts
    once,     // --name VALUE, for input that would be lost if another took its place
    each,     // --name VALUE, perhaps repeated
    several,  // --name VALUE..., perhaps repeated or joined with commas
    words,    // the same, but commas stay in the values
  };

  std::string name;  // "--threads", or without dashes a required positional argument
  Takes takes = Takes::one;
  std::string value;  // how --help shows the value and its default
  std::string help;
  // Called if the flag was given. Throws InputError for a bad value.
  std::function<void(const std::vector<std::string>&)> assign;
};

struct FlagGroup {
  std::string title;
  std::vector<Flag> flags;
};

// The flags write to something that `run` owns, usually through a shared_ptr that it captures.
struct Command {
  std::string name;
  std::string summary;
  std::string example;  // a command line for the end of --help
  std::vector<FlagGroup> groups;
  std::vector<std::vector<std::string>> exclusive;  // of each list of flags, at most one may be given
  std::vector<std::vector<std::string>> dependent;  // of each list, the others need the first
  std::function<void()> run;
  std::string why_absent;  // if this build cannot run it, whatever the flags
};

// Runs the command that the arguments name, or prints help. Bad usage is an InputError.
void run_command(std::span<const Command> commands, int argc, const char* const* argv);

}  // namespace ratoon
