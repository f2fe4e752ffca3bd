#pragma once

#include <cstddef>
#include <string_view>

namespace ratoon {

/// An element type.
enum class DType { float32, float16, bfloat16 };

/// Bytes in one element.
constexpr std::size_t size_of(DType type) {
  switch (type) {
    case DType::float32: return 4;
    case DType::float16:
    case DType::bfloat16: return 2;
  }
  return 0;
}

/// "float32", "float16" or "bfloat16".
std::string_view name_of(DType type);

}  // namespace ratoon
