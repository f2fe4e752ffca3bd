#pragma once

#include <cstdint>
#include <span>

namespace ratoon {

// From all of red, then all of green and of blue, to the three of each pixel in turn.
void interleave_planes(std::span<const std::uint8_t> planes, std::uint8_t* pixels);

}  // namespace ratoon
