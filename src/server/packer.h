#pragma once

#include <msgpack/pack.hpp>
#include <msgpack/sbuffer.hpp>
#include <string>

#include "text/unicode.h"

namespace ratoon::packed {

// Writes msgpack. Each call adds one value, or begins a map of so many entries.
class Packer {
 public:
  Packer& map(std::size_t entries) { return packer_.pack_map(entries), *this; }
  Packer& list(std::size_t items) { return packer_.pack_array(items), *this; }
  Packer& flag(bool value) { return value ? packer_.pack_true() : packer_.pack_false(), *this; }
  Packer& whole(int value) { return packer_.pack_int(value), *this; }
  Packer& real(double value) { return packer_.pack_double(value), *this; }

  // A client refuses a string that is not UTF-8, as a folder's name may be.
  Packer& text(std::string_view value) {
    const std::string utf8 = repair_utf8(value);
    packer_.pack_str(utf8.size()).pack_str_body(utf8.data(), utf8.size());
    return *this;
  }

  Packer& bytes(std::string_view value) {
    packer_.pack_bin(value.size()).pack_bin_body(value.data(), value.size());
    return *this;
  }

  std::string message() const { return {buffer_.data(), buffer_.size()}; }

 private:
  msgpack::sbuffer buffer_;
  msgpack::packer<msgpack::sbuffer> packer_{buffer_};
};

}  // namespace ratoon::packed
