#pragma once

#include <cstdint>

namespace ratoon {

/// An index into a model's vocabulary.
using Token = std::int32_t;

}  // namespace ratoon
