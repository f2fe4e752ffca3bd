#pragma once

#include <filesystem>
#include <string_view>

namespace ratoon::hub {

// Whether `text` is the name of a Git commit: 40 lower-case hexadecimal digits.
bool is_commit(std::string_view text);

// False if the ETag is a checksum and the file's differs. The hub tags a large file with its SHA-256 and a
// small one with its Git hash; some mirrors use a plain SHA-1, or a tag that cannot be checked.
bool agrees_with_etag(const std::filesystem::path& file, std::string_view etag);

}  // namespace ratoon::hub
