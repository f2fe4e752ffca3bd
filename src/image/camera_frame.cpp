#include "image/camera_frame.h"

#include "core/error.h"
#include "image/vectorised.h"

namespace ratoon {

void CameraFrame::check() const {
  if (height < 1 || width < 1 || bytes.size() != std::size_t{3} * height * width)
    fail("an image must have 3 bytes for each pixel, but one of {} by {} has {}", width, height,
         bytes.size());
}

const std::uint8_t* CameraFrame::row(std::size_t y, std::uint8_t* spare) const {
  if (!planar) return &bytes[3 * y * width];
  vectorised([&] {
    const std::size_t count = width, plane = bytes.size() / 3;
    const std::uint8_t* __restrict in = &bytes[y * count];
    std::uint8_t* __restrict out = spare;
    for (std::size_t i = 0; i < count; ++i) {
      for (std::size_t colour = 0; colour < 3; ++colour) out[3 * i + colour] = in[colour * plane + i];
    }
  });
  return spare;
}

Image CameraFrame::copy() const {
  if (!planar) return {height, width, {bytes.begin(), bytes.end()}};
  Image image{height, width, std::vector<std::uint8_t>(bytes.size())};
  for (int y = 0; y < height; ++y) row(y, &image.pixels[std::size_t{3} * y * width]);
  return image;
}

}  // namespace ratoon
