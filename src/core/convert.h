#pragma once

#include <cstddef>

#include "ratoon/dtype.h"

namespace ratoon {

// Converts host elements, rounding to the nearest even value. Neither pointer needs to be aligned.
void convert(const void* from, DType from_type, void* to, DType to_type, std::size_t count);

}  // namespace ratoon
