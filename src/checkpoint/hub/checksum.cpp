#include "checkpoint/hub/checksum.h"

#include <fmt/format.h>

#include <string>

#include "checkpoint/digest.h"
#include "core/open_file.h"

namespace ratoon::hub {
namespace {

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// The digest, in hexadecimal, of `prefix` followed by the file.
std::string digest(Digest::Kind kind, std::string_view prefix, const std::filesystem::path& path) {
  Digest sum(kind);
  sum.add(prefix);
  OpenFile file = OpenFile::for_reading(path);
  for (std::string chunk; !(chunk = file.read(1 << 20)).empty();) sum.add(chunk);
  return sum.hex();
}

}  // namespace

bool is_commit(std::string_view text) { return is_hex(text, 40); }

bool agrees_with_etag(const std::filesystem::path& file, std::string_view etag) {
  if (is_hex(etag, 64)) return digest(Digest::Kind::sha256, "", file) == etag;
  if (!is_hex(etag, 40)) return true;
  const std::string git_header = fmt::format("blob {}{}", OpenFile::for_reading(file).size(), '\0');
  return digest(Digest::Kind::sha1, git_header, file) == etag || digest(Digest::Kind::sha1, "", file) == etag;
}

}  // namespace ratoon::hub
