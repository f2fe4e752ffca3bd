// Fits a frame into a vision model's square, centred, as each family of trainers does it.
#pragma once

#include <span>

#include "ratoon/image.h"

namespace ratoon {

enum class Letterbox {
  openpi,       // Pillow's antialiased bilinear filter on bytes, on black
  lerobot,      // PyTorch's bilinear filter on floats, without antialiasing, on black
  lerobot_0_4,  // the same, but on a border of -3
};

// Fills `out` with side x side pixels of red, green and blue, from -1 to 1. Throws InputError if the image's
// size and pixels disagree, or if it is so thin that nothing of it would be left.
void letterbox(const Image& image, Letterbox kind, int side, std::span<float> out);

}  // namespace ratoon
