#include "image/planes.h"

#include "image/vectorised.h"

namespace ratoon {

void interleave_planes(std::span<const std::uint8_t> planes, std::uint8_t* pixels) {
  vectorised([&] {
    const std::size_t count = planes.size() / 3;
    const std::uint8_t* __restrict in = planes.data();
    std::uint8_t* __restrict out = pixels;
    for (std::size_t i = 0; i < count; ++i) {
      for (std::size_t colour = 0; colour < 3; ++colour) out[3 * i + colour] = in[colour * count + i];
    }
  });
}

}  // namespace ratoon
