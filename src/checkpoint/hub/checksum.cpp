#include "checkpoint/hub/checksum.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <memory>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/open_file.h"

namespace ratoon::hub {
namespace {

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// The digest, in hexadecimal, of `prefix` followed by the file.
std::string digest(const EVP_MD* algorithm, std::string_view prefix, const std::filesystem::path& path) {
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail<Error>("{}: OpenSSL cannot compute its checksum", path.string());
  };
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(state && EVP_DigestInit_ex(state.get(), algorithm, nullptr) == 1);
  check(EVP_DigestUpdate(state.get(), prefix.data(), prefix.size()) == 1);
  OpenFile file = OpenFile::for_reading(path);
  for (std::string chunk; !(chunk = file.read(1 << 20)).empty();) {
    check(EVP_DigestUpdate(state.get(), chunk.data(), chunk.size()) == 1);
  }
  std::vector<unsigned char> sum(EVP_MD_size(algorithm));
  check(EVP_DigestFinal_ex(state.get(), sum.data(), nullptr) == 1);
  return fmt::format("{:02x}", fmt::join(sum, ""));
}

}  // namespace

bool is_commit(std::string_view text) { return is_hex(text, 40); }

bool agrees_with_etag(const std::filesystem::path& file, std::string_view etag) {
  if (is_hex(etag, 64)) return digest(EVP_sha256(), "", file) == etag;
  if (!is_hex(etag, 40)) return true;
  const std::string git_header = fmt::format("blob {}{}", OpenFile::for_reading(file).size(), '\0');
  return digest(EVP_sha1(), git_header, file) == etag || digest(EVP_sha1(), "", file) == etag;
}

}  // namespace ratoon::hub
