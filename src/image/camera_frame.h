#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "ratoon/image.h"

namespace ratoon {

// A camera's pixels where they lie, since a copy would take longer than resizing them on several threads.
struct CameraFrame {
  int height = 0;
  int width = 0;
  std::span<const std::uint8_t> bytes;
  bool planar = false;               // all of red, then all of green and of blue; or else as in an Image
  std::shared_ptr<const void> kept;  // if nothing else holds the bytes

  static CameraFrame of(const Image& image) { return {image.height, image.width, image.pixels}; }

  // Throws InputError unless it has 3 bytes for each of some pixels. The rest take that for granted.
  void check() const;

  // As in an Image. It may be written to `spare`, which must have room for it.
  const std::uint8_t* row(std::size_t y, std::uint8_t* spare) const;
  Image copy() const;
};

}  // namespace ratoon
