#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace ratoon {

/// A camera's frame.
struct Image {
  int height = 0;
  int width = 0;
  std::vector<std::uint8_t> pixels;  ///< Row by row from the top; red, green and blue for each.
};

/// Reads a PNG or a JPEG. Throws InputError.
Image load_image(const std::filesystem::path& path);

}  // namespace ratoon
