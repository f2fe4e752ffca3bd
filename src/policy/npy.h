// NumPy's file of one array.
#pragma once

#include <string>
#include <string_view>

#include "policy/request.h"

namespace ratoon {

// An array that owns its bytes.
struct StoredArray {
  std::string dtype;
  std::vector<std::int64_t> shape;
  std::string bytes;  // in C order

  Array view() const { return {dtype, shape, std::as_bytes(std::span(bytes))}; }
};

bool is_npy(std::string_view file);

// Throws InputError, naming `source`. An array of Python objects is refused, since it is a pickle. Whether
// the dtype suits the bytes is checked by whatever reads the view.
StoredArray parse_npy(std::string_view file, const std::string& source);

}  // namespace ratoon
