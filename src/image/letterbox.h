// Fits a frame into a vision model's square, centred, as each family of trainers does it.
#pragma once

#include <span>

#include "image/camera_frame.h"

namespace ratoon {

class Letterbox {
 public:
  enum class Kind {
    openpi,       // Pillow's antialiased bilinear filter on bytes, on black
    lerobot,      // PyTorch's bilinear filter on floats, without antialiasing, on black
    lerobot_0_4,  // the same, but on a border of -3
  };

  // Throws InputError if the frame's size and pixels disagree, or if it is so thin that nothing of it would
  // be left. The frame's bytes must outlive this.
  Letterbox(const CameraFrame& frame, Kind kind, int side);

  // The square has side x side pixels of red, green and blue, from -1 to 1. Threads may share the work by
  // filling a band of its rows each, which changes no value.
  void fill(std::span<float> square, int band = 0, int bands = 1) const;

 private:
  CameraFrame frame_;
  Kind kind_;
  int side_;
  int height_, width_;  // of the picture in the square
};

}  // namespace ratoon
