#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace ratoon {

// A checksum of bytes that come in pieces.
class Digest {
 public:
  enum class Kind { sha256, sha1 };

  explicit Digest(Kind kind = Kind::sha256);

  void add(std::string_view bytes);
  // The bytes after their length, so that two lists of parts differ if they are cut differently.
  void add_part(std::string_view bytes);
  // Of what has been added so far, in hexadecimal.
  std::string hex() const;

 private:
  struct State;
  struct Free {
    void operator()(State* state) const;
  };

  std::unique_ptr<State, Free> state_;
};

std::string sha256_hex(std::string_view bytes);

}  // namespace ratoon
