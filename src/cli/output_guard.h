// Keeps a flag that names an output from destroying a file that the run reads.
#pragma once

#include <span>
#include <string>

#include "checkpoint/hub.h"

namespace ratoon {

// Throws InputError if `output` cannot be a file, or is one of the inputs, among which "-" is standard input.
void check_output(std::string_view flag, const std::string& output, std::span<const std::string> inputs);

// Throws InputError if the file holds something, and its start lacks the `mark` that every file of this
// `kind` has.
void check_replaces_own_kind(std::string_view flag, const std::string& output, std::string_view kind,
                             std::string_view mark);

// Throws if the file could not be written, which should not come out only after hours of work.
void check_writable(const std::string& output);

// Throws InputError if it is one of the model's files.
void protect_checkpoint(std::string_view flag, const std::string& output, const CheckpointFolder& folder);

}  // namespace ratoon
