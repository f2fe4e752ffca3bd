// Resizes bytes, bit for bit as the libraries that models were trained with do. All of these take an image
// whose size and pixels agree.
#pragma once

#include "image/camera_frame.h"

namespace ratoon {

// Each is antialiased.
enum class Resampling { pillow_bilinear, pillow_bicubic, pytorch_bicubic };

// Rows, up to but without `end`.
struct Band {
  int begin, end;
};

// Gives only these rows of the result.
Image resample(const CameraFrame& frame, int height, int width, Resampling kind, Band rows);

inline Image resample(const Image& image, int height, int width, Resampling kind) {
  return resample(CameraFrame::of(image), height, width, kind, {0, height});
}

// As OpenCV's INTER_AREA.
Image resize_by_area(const Image& image, int height, int width);

}  // namespace ratoon
