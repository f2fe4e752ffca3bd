// From a camera's frame to a view of GR00T's, which keeps its aspect ratio.
#pragma once

#include "image/camera_frame.h"
#include "models/groot_config.h"

namespace ratoon {

struct FrameRules {
  bool letterbox = false;  // first pad to a square, on black
  int edge = 256;          // then fit the shorter side to this, before and after the crop
  double crop = 1;         // of each side, about the centre
};

// Its sides are whole tokens. Throws InputError for a frame that is too thin.
Image groot_view(const CameraFrame& frame, const FrameRules& rules, const GrootConfig& config);

// Of a view of each common aspect ratio, and the most that groot_view gives, rising.
std::vector<int> groot_view_tokens(const FrameRules& rules, const GrootConfig& config);

}  // namespace ratoon
