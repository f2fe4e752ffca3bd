#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/open_file.h"
#include "ratoon/dtype.h"

namespace ratoon {

// What a safetensors file says of one tensor.
struct StoredTensor {
  std::string name;
  std::string format;         // as the file spells it: "BF16", "I64"
  std::optional<DType> type;  // if the format is one that can be loaded
  std::vector<std::int64_t> shape;
  std::uint64_t offset = 0;  // from the start of the file
  std::uint64_t bytes = 0;
};

// Reads the header of a newly opened file. Unless its tensors cover the rest of the file exactly, each with
// the size that its shape and format imply, it is an InputError.
std::vector<StoredTensor> read_safetensors_header(OpenFile& file);

}  // namespace ratoon
