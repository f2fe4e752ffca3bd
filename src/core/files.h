#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace ratoon {

// A file's bytes, unchanged. Pipes work too. A file that cannot be read is an InputError.
std::string read_bytes(const std::filesystem::path& path);

// A text file as UTF-8 with "\n" line ends, whether it was saved with a BOM, with CRLF or as UTF-16.
std::string read_text(const std::filesystem::path& path);

}  // namespace ratoon
