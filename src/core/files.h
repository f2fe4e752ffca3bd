#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace ratoon {

// A file's bytes, unchanged. Pipes work too. A file that cannot be read is an InputError.
std::string read_bytes(const std::filesystem::path& path);

// A text file as UTF-8 with "\n" line ends, whether it was saved with a BOM, with CRLF or as UTF-16.
std::string read_text(const std::filesystem::path& path);

// What read_text does, for bytes already in memory. Anything but text is an InputError that names `source`.
std::string decode_text(std::string_view bytes, std::string_view source);

// Turns CRLF and CR into LF.
std::string with_unix_line_ends(std::string text);

// Throws an InputError that starts with `what` unless `text` is well-formed UTF-8.
void require_utf8(std::string_view text, std::string_view what);

// Replaces a file in one step, creating its folders: after an Error, the old file is still whole. Links are
// followed and permissions kept. A device, a pipe or /dev/stdout is written to directly.
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace ratoon
