#include "checkpoint/digest.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <array>

#include "core/error.h"

namespace ratoon {
namespace {

void check_openssl(bool succeeded) {
  if (!succeeded) fail<Error>("OpenSSL cannot compute a checksum");
}

}  // namespace

struct Digest::State {
  State() { check_openssl(context != nullptr); }

  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

void Digest::Free::operator()(State* state) const { delete state; }

Digest::Digest(Kind kind) : state_(new State) {
  const EVP_MD* algorithm = kind == Kind::sha256 ? EVP_sha256() : EVP_sha1();
  check_openssl(EVP_DigestInit_ex(state_->context.get(), algorithm, nullptr) == 1);
}

void Digest::add(std::string_view bytes) {
  check_openssl(EVP_DigestUpdate(state_->context.get(), bytes.data(), bytes.size()) == 1);
}

void Digest::add_part(std::string_view bytes) {
  add(fmt::format("{}:", bytes.size()));
  add(bytes);
}

std::string Digest::hex() const {
  const State copy;
  std::array<unsigned char, EVP_MAX_MD_SIZE> sum{};
  unsigned size = 0;
  check_openssl(EVP_MD_CTX_copy_ex(copy.context.get(), state_->context.get()) == 1 &&
                EVP_DigestFinal_ex(copy.context.get(), sum.data(), &size) == 1);
  return fmt::format("{:02x}", fmt::join(sum.begin(), sum.begin() + size, ""));
}

std::string sha256_hex(std::string_view bytes) {
  Digest digest;
  digest.add(bytes);
  return digest.hex();
}

}  // namespace ratoon
