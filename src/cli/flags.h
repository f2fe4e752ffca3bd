#pragma once

#include <chrono>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "ratoon/decide.h"
#include "ratoon/options.h"
#include "ratoon/policy.h"

// Every flag writes to a target that must outlive the parse. The target's present value is the default.
namespace ratoon {

constexpr const char* kDefaultModel = "Qwen/Qwen2.5-1.5B-Instruct";

// --name sets the target.
Flag plain_flag(std::string name, bool& target, std::string help);
// --name and --no-name.
Flag sign_flag(std::string name, bool& target, std::string help);
Flag sign_flag(std::string name, std::optional<bool>& target, std::string help);
// A positive number. Where the default is 0, `help` says what leaving the flag out means.
Flag count_flag(std::string name, int& target, std::string help, int most = std::numeric_limits<int>::max());
// An int, a uint64_t or a double from `least` to `most`. `help` says what leaving the flag out means.
template <class T>
Flag range_flag(std::string name, std::optional<T>& target, T least, T most, std::string help);
// A time from a millisecond to a day.
Flag seconds_flag(std::string name, std::chrono::milliseconds& target, std::string help);
// The name of something, which cannot be empty. `kind` is its word in --help, such as FILE.
// A FILE may be given only once.
Flag name_flag(std::string name, const std::string& kind, std::string& target, std::string help);
// Any text, even none, given once. Line ends become LF, as in a file.
Flag text_flag(std::string name, std::optional<std::string>& target, std::string help);
// A name each time that it is given, commas and all.
Flag repeated_flag(std::string name, const std::string& kind, std::vector<std::string>& target,
                   std::string help);
// One or more words.
Flag list_flag(std::string name, const std::string& kind, std::vector<std::string>& target, std::string help);

// --model, --revision, --local-files-only and --chat-template.
FlagGroup checkpoint_flags(std::string& model, CheckpointOptions& options);
// The device, element type, context length, fused kernels and graphs.
FlagGroup engine_flags(EngineOptions& options);
// These refuse, by the flag's name, what would otherwise fail only once the weights have been fetched.
void check_device_flag(const EngineOptions& options);
void check_context_flag(const EngineOptions& options, int positions);
// How questions become branches: the mode, shared attention and batching.
FlagGroup branch_flags(DecideOptions& options);
// Reads the file.
Flag calibration_flag(DecideOptions& options);
// How questions become prompts and answers become tokens.
FlagGroup prompt_flags(DecideOptions& options);
// Of real-time chunking.
Flag schedule_flag(ChunkSchedule& schedule);

}  // namespace ratoon
